import torch
from torch import nn

from perdure.core.net import Net
from perdure.core.task import Examples
from perdure.nets import backbones
from perdure.nets.heads import Linear


def test_the_head_grows_by_name_and_old_classes_keep_their_place_and_scores():
    net = Net(backbones.create("identity", "vector", 3)[1], Linear(3))
    net.grow(["cat", "dog"])
    nn.init.normal_(net.head.weight)
    inputs = torch.randn(4, 3)
    before = net(inputs)
    net.grow(["ant", "cat"])
    assert net.classes == ["cat", "dog", "ant"]
    torch.testing.assert_close(net(inputs)[:, :2], before)


def test_scoring_goes_a_chunk_at_a_time_and_changes_no_buffer_or_mode():
    sizes = []
    _, backbone = backbones.create(nn.Sequential(nn.BatchNorm1d(3), nn.Dropout()), "vector", 3)
    backbone.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    net = Net(backbone, Linear(3)).train()
    net.grow("ab")
    nn.init.normal_(net.head.weight)
    state, inputs = {name: value.clone() for name, value in net.state_dict().items()}, torch.randn(10_000, 3)
    scores = net.scores(Examples(inputs, torch.zeros(10_000, dtype=torch.long)))
    assert max(sizes) <= backbone.chunk
    assert all(module.training for module in net.modules())
    assert all(torch.equal(value, state[name]) for name, value in net.state_dict().items())
    torch.testing.assert_close(scores, net.eval()(inputs))
