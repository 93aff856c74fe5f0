import pytest
import torch
from parts.nets import make_net

from perdure.parts.statistics import refresh


@pytest.mark.parametrize(
    ("treatment", "old", "new"),
    [("continued", 0.9**5, 1 - 0.9**5), ("reset", 0, 1 - 0.9**5), ("recomputed", 0, 1), ("untouched", 1, 0)],
)
def test_a_pass_mixes_the_old_statistics_with_the_batches_and_changes_nothing_else(treatment, old, new):
    net = make_net("convnet-slim", kind="image", size=8).train()
    convolution, norm = net.backbone.layers[0]
    norm.eval().running_mean.fill_(3)
    images = torch.randint(256, (6, 3, 8, 8), dtype=torch.uint8)
    before, modes = {k: x.clone() for k, x in net.state_dict().items()}, [x.training for x in net.modules()]
    refresh(net, [norm], [images] * 5 + [images[:1]], treatment)
    mean = convolution(net.backbone.normalise(images)).mean((0, 2, 3))
    torch.testing.assert_close(norm.running_mean, old * 3 + new * mean)
    changed = [name for name, x in net.state_dict().items() if not torch.equal(x, before[name])]
    assert all(name.startswith(("backbone.layers.0.1.running", "backbone.layers.0.1.num")) for name in changed)
    assert (modes, norm.momentum) == ([x.training for x in net.modules()], 0.1)
    assert norm.num_batches_tracked.dtype == torch.long
