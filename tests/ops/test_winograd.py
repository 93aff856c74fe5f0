import pytest
import torch
from torch.nn import functional as F

from perdure.nets import backbones
from perdure.ops import winograd


@pytest.fixture
def calls(monkeypatch):
    """The shapes of the filters that took Winograd's path, on a processor with AVX2 alone."""
    shapes, convolve = [], winograd.convolve
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    monkeypatch.setattr(winograd, "convolve", lambda x, w, pad: shapes.append(tuple(w.shape)) or convolve(x, w, pad))
    return shapes


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 1e-5)])
def test_it_equals_torchs_convolution_and_its_gradients(seed, dtype, tolerance):
    torch.manual_seed(seed)
    kernel, padding = 2 + seed % 2, seed // 2 % 2
    batch, inputs, outputs, height, width = torch.randint(3, 16, (5,)).tolist()
    x = torch.randn(batch, inputs, height, width, dtype=dtype, requires_grad=True)
    weight = torch.randn(outputs, inputs, kernel, kernel, dtype=dtype, requires_grad=True)
    ours, theirs = winograd.convolve(x, weight, padding), F.conv2d(x, weight, padding=padding)
    slope = torch.randn_like(theirs)
    found, wanted = ((y, *torch.autograd.grad(y, (x, weight), slope)) for y in (ours, theirs))
    for one, other in zip(found, wanted, strict=True):
        assert one.shape == other.shape
        assert (one - other).norm() < tolerance * other.norm()


def test_alexnet_trains_its_wide_layers_that_way(calls):
    _, net = backbones.create("alexnet", "image", 32)
    net.train()(torch.randint(256, (32, 3, 32, 32), dtype=torch.uint8))
    assert calls == [(128, 64, 3, 3), (256, 128, 2, 2)]


@pytest.mark.parametrize(
    ("inputs", "stride", "side", "batch", "training", "taken"),
    [
        (64, 1, 8, 4, True, True),
        (64, 1, 8, 4, False, False),
        (64, 2, 8, 4, True, False),
        (32, 1, 8, 4, True, False),
        (64, 1, 2, 64, True, False),
        (64, 1, 8, 3, True, False),
    ],
)
def test_a_layer_answers_the_same_on_either_path(calls, inputs, stride, side, batch, training, taken):
    layer, x = winograd.Convolution(inputs, 5, 3, stride, 1).train(training), torch.randn(batch, inputs, side, side)
    torch.testing.assert_close(layer(x), F.conv2d(x, layer.weight, None, stride, 1), atol=1e-4, rtol=0)
    assert bool(calls) == taken
