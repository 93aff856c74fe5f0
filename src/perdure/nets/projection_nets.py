"""Networks of the gradient-projection papers. No linear or convolution layer has a bias."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from perdure.errors import PerdureError
from perdure.ops.dropout import zero_some_
from perdure.ops.winograd import Convolution

Layers = tuple[list[nn.Module], int]


class ReluDrop(nn.Module):
    """ReLU, dropout and perhaps a max-pool of 2, with the result and the gradient of that order.

    Only the mask touches the whole input, which it overwrites. The ReLU comes last, and stops the gradient at every
    zero, so the mask needs no backward pass.
    """

    def __init__(self, share: float, pool: bool) -> None:
        super().__init__()
        self.share, self.pool = share, pool

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            zero_some_(x, self.share)
        x = F.relu(F.max_pool2d(x, 2) if self.pool else x)
        return x * (1 / (1 - self.share)) if self.training else x


class RowNorm(nn.BatchNorm1d):
    """By the batch's own statistics. A row that is alone equals its mean."""

    def __init__(self, width: int) -> None:
        super().__init__(width, track_running_stats=False)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) if len(x) > 1 else super().forward(x.repeat(2, 1))[:1]


class ResponseNorm(nn.Module):
    """torch's `LocalResponseNorm(4, 0.001 / 9)`, whose pooling over channels would take most of LeNet's time."""

    def forward(self, x: Tensor) -> Tensor:
        channels = x.shape[1]
        band = x.new_full((channels, channels), 0.001 / 9 / 4).tril(1).triu(-2)
        sums = F.linear(x.square().movedim(1, 3), band).movedim(3, 1)
        inverse_root = (sums.to(torch.promote_types(x.dtype, torch.float32)) + 1).rsqrt()
        return x * (inverse_root * inverse_root.sqrt()).to(x.dtype)


class PreActivation(nn.Module):
    """As in Adam-NSCL's code, the identity shortcut carries the first norm's output instead of the block's input."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.first_norm, self.first = nn.BatchNorm2d(inputs), Convolution(inputs, outputs, 3, stride, 1)
        self.second_norm, self.second = nn.BatchNorm2d(outputs), Convolution(outputs, outputs, 3, 1, 1)
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        normed = self.first_norm(x)
        active = F.relu(normed)
        y = self.second(self.second_norm(self.first(active)).relu_())
        return y + (normed if self.shortcut is None else self.shortcut(active))


def alexnet(size: int) -> Layers:
    layers: list[nn.Module] = []
    for inputs, outputs, kernel, share in ((3, 64, 4, 0.2), (64, 128, 3, 0.2), (128, 256, 2, 0.5)):
        norm = nn.BatchNorm2d(outputs, track_running_stats=False)
        layers += [Convolution(inputs, outputs, kernel), norm, ReluDrop(share, pool=True)]
        size = (size - kernel + 1) // 2
    if size < 1:
        raise PerdureError("The backbone alexnet needs an image_size of 19 or more.")
    layers.append(nn.Flatten())
    for inputs in (256 * size**2, 2048):
        layers += [nn.Linear(inputs, 2048, bias=False), RowNorm(2048), ReluDrop(0.5, pool=False)]
    return layers, 2048


def lenet(size: int) -> Layers:
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 20), (20, 50)):
        layers += [nn.Conv2d(inputs, outputs, 5, padding=2, bias=False), nn.ReLU(inplace=True)]
        layers += [ResponseNorm(), nn.MaxPool2d(3, 2, 1)]
        size = (size + 1) // 2
    layers.append(nn.Flatten())
    for inputs, outputs in pairwise((50 * size**2, 800, 500)):
        layers += [nn.Linear(inputs, outputs, bias=False), nn.ReLU(inplace=True)]
    for layer in layers:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
    return layers, 500


def preactivation_resnet(size: int) -> Layers:
    blocks = [PreActivation(*widths) for widths in pairwise((64, 64, 64, 128, 128, 256, 256, 512, 512))]
    tail = [nn.BatchNorm2d(512), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return [nn.Conv2d(3, 64, 3, 1, 1, bias=False), *blocks, *tail], 512
