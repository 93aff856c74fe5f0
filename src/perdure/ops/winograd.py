"""Convolution by Winograd's algorithm (Lavin and Gray, 2016), which torch does not have for a CPU.

A tile of 6 x 6 inputs and a filter are each mapped to 36 values, whose products hold all the tile's outputs. For a
3 x 3 filter that is 36 multiplications in the place of 144. Gradients are autograd's, and save as much.
"""

import math
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

TILE = 6
FEWEST_CHANNELS = 64
POINTS = (0.0, 0.625, -0.625, 1.6, -1.6)
"""With infinity, where the polynomials are evaluated. Points near 1 and their inverses round least."""


class Convolution(nn.Conv2d):
    """A square convolution with no bias. It trains by Winograd's algorithm where that is quicker."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1, padding: int = 0) -> None:
        super().__init__(inputs, outputs, kernel, stride, padding, bias=False)

    def _conv_forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.training and self._pays(x):
            return convolve(x, weight, int(self.padding[0]))
        return super()._conv_forward(x, weight, bias)

    def _pays(self, x: Tensor) -> bool:
        """Mapping tiles must be small beside the channels' products, and mapping filters beside the tiles'."""
        kernel = self.kernel_size[0]
        if self.stride[0] > 1 or kernel > 3 or self.in_channels < FEWEST_CHANNELS or not _narrow_float32(x):
            return False
        sides = [side + 2 * int(self.padding[0]) - kernel + 1 for side in x.shape[2:]]
        tiles = math.prod(math.ceil(side / (TILE - kernel + 1)) for side in sides)
        return math.prod(sides) * kernel**2 >= 2 * tiles * TILE**2 and 4 * tiles * len(x) >= self.in_channels


def _narrow_float32(x: Tensor) -> bool:
    """With AVX-512, torch's convolutions use instructions that its products leave idle on AMD processors."""
    plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return plain and torch.backends.cpu.get_cpu_capability() == "AVX2"


def convolve(x: Tensor, weight: Tensor, padding: int) -> Tensor:
    """As `conv2d` with a square filter and a stride of 1. The result has its channels last."""
    outputs, inputs, kernel, _ = weight.shape
    step = TILE - kernel + 1
    height, width = (side + 2 * padding - kernel + 1 for side in x.shape[2:])
    down, across = math.ceil(height / step), math.ceil(width / step)
    of_tile, of_filter, to_outputs = (matrix.to(x) for matrix in _transforms(kernel))

    edges = (padding, padding + across * step - width, padding, padding + down * step - height)
    x = x.permute(0, 2, 3, 1)
    x = F.pad(x, (0, 0, *edges)) if any(edges) else x
    places = torch.arange(x.shape[:3].numel(), device=x.device).view(x.shape[:3])
    places = places.unfold(1, TILE, step).unfold(2, TILE, step).permute(3, 4, 0, 1, 2).flatten()
    tiles = of_tile @ x.reshape(-1, inputs).index_select(0, places).view(TILE**2, -1)
    filters = of_filter @ weight.permute(2, 3, 1, 0).reshape(kernel**2, -1)
    products = tiles.view(TILE**2, -1, inputs) @ filters.view(TILE**2, inputs, outputs)
    y = (to_outputs @ products.flatten(1)).view(step, step, len(x), down, across, outputs)
    y = y.permute(2, 3, 0, 4, 1, 5).reshape(len(x), down * step, across * step, outputs)
    return y[:, :height, :width].contiguous().permute(0, 3, 1, 2)


@cache
def _transforms(kernel: int) -> tuple[Tensor, ...]:
    """For a flattened tile, a flattened filter, and their products."""

    def evaluation(terms: int) -> Tensor:
        finite = torch.linalg.vander(torch.tensor(POINTS, dtype=torch.float64), N=terms)
        return torch.cat([finite, torch.eye(terms, dtype=torch.float64)[-1:]])

    sides = (evaluation(TILE).inverse().T, evaluation(kernel), evaluation(TILE - kernel + 1).T)
    return tuple(torch.kron(side.contiguous(), side.contiguous()) for side in sides)
