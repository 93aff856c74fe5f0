import pytest
import torch
from torch import nn
from torch.testing import assert_close

from perdure.nets.projection_nets import ResponseNorm


@pytest.mark.parametrize("channels", [1, 3, 20])
def test_the_response_norm_has_the_value_and_gradient_of_torchs(channels):
    x = (100 * torch.randn(2, channels, 4, 5, dtype=torch.float64)).requires_grad_()
    ours, theirs = ResponseNorm()(x), nn.LocalResponseNorm(4, 0.001 / 9)(x)
    assert_close(*((y, torch.autograd.grad(y.square().sum(), x)) for y in (ours, theirs)))
