"""The image networks that continual-learning papers train from scratch."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from perdure.nets.vision import LARGEST_SIZE, ImageBackbone, Pixels
from perdure.settings.spec import Spec

LARGE = 128
"""From this many pixels, a ResNet-18 has the stem that it has on ImageNet."""


class ScratchSpec(Spec):
    family: str
    size: int = Field(gt=0, le=LARGEST_SIZE)


class ConvNorm(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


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
        return y.add_(x).relu_()


class Mean(nn.Module):
    """The mean over these dimensions."""

    def __init__(self, *dimensions: int) -> None:
        super().__init__()
        self.dimensions = dimensions

    def forward(self, x: Tensor) -> Tensor:
        return x.mean(self.dimensions)


def _resnet(widths: tuple[int, ...], depth: int, projected: bool, size: int) -> tuple[list[nn.Module], int]:
    layers: list[nn.Module] = [ConvNorm(3, widths[0]), nn.ReLU(inplace=True)]
    if projected and size >= LARGE:
        layers = [ConvNorm(3, widths[0], 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for inputs, outputs in pairwise([widths[0], *(width for width in widths for _ in range(depth))]):
        layers.append(Residual(inputs, outputs, 1 if inputs == outputs else 2, projected))
    return [*layers, Mean(2, 3)], widths[-1]


def _convnet(size: int) -> tuple[list[nn.Module], int]:
    layers: list[nn.Module] = []
    for inputs, outputs, stride in ((3, 32, 2), (32, 64, 2), (64, 64, 1), (64, 128, 2)):
        layers += [ConvNorm(inputs, outputs, stride=stride), nn.ReLU(inplace=True)]
    pooling = nn.AvgPool2d(2) if 24 < size <= 32 else nn.AdaptiveAvgPool2d(2)
    return [*layers, pooling, nn.Flatten()], 512


def _mlp(size: int) -> tuple[list[nn.Module], int]:
    hidden = [nn.Linear(size * size, 400), nn.ReLU(inplace=True), nn.Linear(400, 400), nn.ReLU(inplace=True)]
    return [nn.Flatten(), *hidden], 400


NETWORKS: dict[str, Callable[[int], tuple[list[nn.Module], int]]] = {
    "grey-mlp": _mlp,
    "convnet": _convnet,
    "resnet18-slim": partial(_resnet, (20, 40, 80, 160), 2, True),
    "resnet18-scratch": partial(_resnet, (64, 128, 256, 512), 2, True),
    "resnet32": partial(_resnet, (16, 32, 64), 5, False),
}
"""Each makes its layers for an image size, and says how wide their features are."""


class Scratch(ImageBackbone):
    pretrained, plain_layers = False, True

    def __init__(self, spec: ScratchSpec) -> None:
        layers, width = NETWORKS[spec.family](spec.size)
        super().__init__(Pixels(size=spec.size, resize=spec.size, mean=(0.5,) * 3, std=(0.25,) * 3), width)
        self.layers = nn.Sequential(*layers)
        self.grey = spec.family == "grey-mlp"
        self.chunk = 1024 if self.grey else max(4, 2**17 // spec.size**2)

    def forward(self, images: Tensor) -> Tensor:
        if self.grey:
            return self.layers(images.sum(1, dtype=torch.float32).div_(3 * 255))
        return self.layers(self.normalise(images.contiguous(memory_format=torch.channels_last)))
