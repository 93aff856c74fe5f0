"""The image networks that continual-learning papers train from scratch."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from perdure.core.net import BatchNorm
from perdure.errors import PerdureError
from perdure.nets import projection_nets
from perdure.nets.vision import LARGEST_SIZE, ImageBackbone, Pixels
from perdure.ops.winograd import Convolution
from perdure.settings.spec import Spec

LARGE = 128
"""From this many pixels, a ResNet-18 has the stem that it has on ImageNet."""
TEST_BATCH = 64
"""The papers whose networks normalise by the batch test in batches of so many."""


class ScratchSpec(Spec):
    family: str
    size: int = Field(gt=0, le=LARGEST_SIZE)


class ConvNorm(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__(Convolution(inputs, outputs, kernel, stride, kernel // 2), nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    """Where the shape changes, the shortcut is a 1x1 convolution, or else subsamples and appends zero channels."""

    def __init__(self, inputs: int, outputs: int, stride: int, projected: bool) -> None:
        super().__init__()
        self.first, self.second = ConvNorm(inputs, outputs, stride=stride), ConvNorm(outputs, outputs)
        self.stride, self.added = stride, outputs - inputs
        self.shortcut = ConvNorm(inputs, outputs, 1, stride) if projected and stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(self.first(x).relu_())
        if self.shortcut is not None:
            x = self.shortcut(x)
        elif self.stride > 1:
            x = F.pad(x[..., :: self.stride, :: self.stride], (0, 0, 0, 0, 0, self.added))
        return self.close(y.add_(x))

    def close(self, x: Tensor) -> Tensor:
        return x.relu_()


class Signed(Residual):
    """PODNet's block: no ReLU follows the sum, and it starts as its shortcut alone."""

    def __init__(self, inputs: int, outputs: int, stride: int, projected: bool) -> None:
        super().__init__(inputs, outputs, stride, projected)
        nn.init.zeros_(self.second.get_parameter("1.weight"))

    def close(self, x: Tensor) -> Tensor:
        return x


class Mean(nn.Module):
    """The mean over these dimensions."""

    def __init__(self, *dimensions: int) -> None:
        super().__init__()
        self.dimensions = dimensions

    def forward(self, x: Tensor) -> Tensor:
        return x.mean(self.dimensions)


def _resnet(
    widths: tuple[int, ...], depth: int, projected: bool, size: int, block: type[Residual] = Residual
) -> tuple[list[nn.Module], int]:
    layers: list[nn.Module] = [ConvNorm(3, widths[0]), nn.ReLU(inplace=True)]
    if projected and size >= LARGE:
        layers = [ConvNorm(3, widths[0], 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for inputs, outputs in pairwise([widths[0], *(width for width in widths for _ in range(depth))]):
        layers.append(block(inputs, outputs, 1 if inputs == outputs else 2, projected))
    return [*layers, Mean(2, 3)], widths[-1]


def _reduced_resnet(size: int) -> tuple[list[nn.Module], int]:
    """GPM's: it keeps no running statistics, pools by 2 only, and halves an image of more than 32 pixels at once."""
    stride = 1 if size <= 32 else 2
    side = math.ceil(size / (8 * stride)) // 2
    if not side:
        raise PerdureError("The backbone resnet18-reduced needs an image_size of 9 or more.")
    (_, *body, _), width = _resnet((20, 40, 80, 160), 2, True, 32)
    layers = nn.Sequential(ConvNorm(3, 20, stride=stride), *body, nn.AvgPool2d(2), nn.Flatten())
    for layer in layers.modules():
        if isinstance(layer, BatchNorm):
            layer.track_running_stats = False
            layer.running_mean = layer.running_var = layer.num_batches_tracked = None
    return list(layers), width * side**2


def _convolutions(*widths: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for (inputs, outputs), stride in zip(pairwise((3, *widths)), (2, 2, 1, 2), strict=True):
        layers += [ConvNorm(inputs, outputs, stride=stride), nn.ReLU(inplace=True)]
    return layers


def _slim_convnet(size: int) -> tuple[list[nn.Module], int]:
    return [*_convolutions(16, 32, 32, 128), Mean(2, 3)], 128


def _convnet(size: int) -> tuple[list[nn.Module], int]:
    pooling = nn.AvgPool2d(2) if 24 < size <= 32 else nn.AdaptiveAvgPool2d(2)
    return [*_convolutions(32, 64, 64, 128), pooling, nn.Flatten()], 512


def _mlp(width: int, bias: bool, size: int) -> tuple[list[nn.Module], int]:
    first, second = nn.Linear(size * size, width, bias), nn.Linear(width, width, bias)
    return [nn.Flatten(), first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True)], width


NETWORKS: dict[str, Callable[[int], tuple[list[nn.Module], int]]] = {
    "grey-mlp": partial(_mlp, 400, True),
    "grey-mlp-100": partial(_mlp, 100, False),
    "grey-pixels": lambda size: ([nn.Flatten()], size * size),
    "convnet": _convnet,
    "convnet-slim": _slim_convnet,
    "resnet18-slim": partial(_resnet, (20, 40, 80, 160), 2, True),
    "resnet18-scratch": partial(_resnet, (64, 128, 256, 512), 2, True),
    "resnet32": partial(_resnet, (16, 32, 64), 5, False),
    "resnet32-signed": partial(_resnet, (16, 32, 64), 5, False, block=Signed),
    "resnet18-signed": partial(_resnet, (64, 128, 256, 512), 2, True, block=Signed),
    "alexnet": projection_nets.alexnet,
    "lenet": projection_nets.lenet,
    "resnet18-reduced": _reduced_resnet,
    "resnet18-preact": projection_nets.preactivation_resnet,
}
"""Each makes its layers for an image size, and says how wide their features are."""


class Scratch(ImageBackbone):
    pretrained, plain_layers = False, True

    def __init__(self, spec: ScratchSpec) -> None:
        layers, width = NETWORKS[spec.family](spec.size)
        mean, std = (0.0, 1.0) if spec.family == "lenet" else (0.5, 0.25)
        super().__init__(Pixels(size=spec.size, resize=spec.size, mean=(mean,) * 3, std=(std,) * 3), width)
        self.layers = nn.Sequential(*layers)
        self.taps = [f"layers.{block + 1}" for block in (5, 10, 14, 15)] if spec.family == "resnet32-signed" else []
        """The layers that its paper distils, where those are not the last of each resolution."""
        self.grey = spec.family.startswith("grey")
        self.chunk = 1024 if self.grey else TEST_BATCH if self.batch_statistics else max(4, 2**17 // spec.size**2)

    def forward(self, images: Tensor) -> Tensor:
        if self.grey:
            return self.layers(images.sum(1, dtype=torch.float32).div_(3 * 255))
        # The channels share their moments, and plain numbers are many times quicker than a broadcast over three.
        pixels = images.to(torch.float32, memory_format=torch.channels_last, copy=True)
        return self.layers(pixels.sub_(255 * self.pixels.mean[0]).div_(255 * self.pixels.std[0]))
