import torch

from perdure.core.net import Net
from perdure.core.regrouping import Regrouping
from perdure.nets.heads import Linear
from perdure.nets.small import SmallMlp, SmallSpec
from perdure.parts.penalty import Anchor, flat_weights

REGROUPING = Regrouping(("b", "d", "e"), torch.tensor([1, 0, -1, 1, 2]), gain=2.0, lift=3.0)


def test_a_merged_bias_is_the_mean_stretched_from_the_other_classes_and_lifted():
    biases = torch.tensor([4.0, 1.0, 100.0, 8.0, 3.0])
    assert REGROUPING.biases(biases).tolist() == [1, 2 + 2 * (6 - 2) + 3, 3]
    assert REGROUPING.plain.biases(biases).tolist() == [1, 6, 3]


def test_an_anchor_at_the_weights_stays_at_them_and_its_precision_follows_the_rows():
    net, anchor = Net(SmallMlp(SmallSpec(family="small-mlp", size=2)), Linear(256)), Anchor()
    net.grow("abcde")
    anchor.grow(net)
    for rows in net.head.parameters():
        torch.nn.init.normal_(rows)
    anchor.add(flat_weights(net), torch.arange(len(anchor.centre), 0.0, -1))
    anchor.regroup(net, REGROUPING)
    net.head.regroup(REGROUPING)
    assert torch.equal(anchor.centre, flat_weights(net))
    assert anchor.precision[-3:].tolist() == [4, (5 + 2) / 2, 1]
