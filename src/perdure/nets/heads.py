"""Heads: from features to one score a class."""

from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from perdure.core.net import Head
from perdure.ops.kernels import product


def _padded(rows: Tensor, classes: int) -> Tensor:
    return torch.cat([rows.detach(), rows.new_zeros(classes - len(rows), *rows.shape[1:])])


class Linear(Head):
    """A linear layer whose new rows start at zero. With `unit`, features are first scaled to length one."""

    def __init__(self, width: int, unit: bool = False) -> None:
        super().__init__()
        self.unit = unit
        self.weight = nn.Parameter(torch.zeros(0, width))
        self.bias = nn.Parameter(torch.zeros(0))

    def grow(self, classes: int) -> None:
        self.weight, self.bias = (nn.Parameter(_padded(rows, classes)) for rows in (self.weight, self.bias))

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(F.normalize(features) if self.unit else features, self.weight, self.bias)


class RandomFeatures(Head):
    """A linear layer on relu(P f), where P is drawn once and f has length one."""

    projection: Tensor
    weight: Tensor

    def __init__(self, width: int, features: int) -> None:
        super().__init__()
        self.register_buffer("projection", torch.randn(features, width))
        self.register_buffer("weight", torch.zeros(0, features))

    def grow(self, classes: int) -> None:
        self.weight = _padded(self.weight, classes)

    def expand(self, features: Tensor) -> Tensor:
        return product(F.normalize(features), self.projection).relu_()

    def forward(self, features: Tensor) -> Tensor:
        return product(self.expand(features), self.weight)


class Mahalanobis(Head):
    """Minus the squared distance of a unit-length feature from each class's mean, in that class's own metric."""

    means: Tensor
    whiteners: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("means", torch.zeros(0, width))
        self.register_buffer("whiteners", torch.zeros(0, width, width))

    def grow(self, classes: int) -> None:
        self.means, self.whiteners = _padded(self.means, classes), _padded(self.whiteners, classes)

    def forward(self, features: Tensor) -> Tensor:
        unit = F.normalize(features)
        pairs = zip(self.means, self.whiteners, strict=True)
        return -torch.stack([product(unit - mean, whitener).square_().sum(1) for mean, whitener in pairs], dim=1)


class Blend(Head):
    """A weighted sum of several heads' scores. It starts as the first alone, and a head of weight 0 costs nothing."""

    weights: Tensor

    def __init__(self, heads: dict[str, Head]) -> None:
        super().__init__()
        self.options = nn.ModuleDict(heads)
        self.register_buffer("weights", torch.eye(len(heads))[0])

    @property
    def active(self) -> dict[str, float]:
        return {name: weight for name, weight in zip(self.options, self.weights.tolist(), strict=True) if weight}

    def choose(self, weights: dict[str, float]) -> None:
        self.weights = self.weights.new_tensor([weights.get(name, 0.0) for name in self.options])

    def grow(self, classes: int) -> None:
        for head in self.options.values():
            assert isinstance(head, Head)
            head.grow(classes)

    def forward(self, features: Tensor) -> Tensor:
        return reduce(torch.add, (weight * self.options[name](features) for name, weight in self.active.items()))


class NearestMean(Head):
    """Trains as a linear layer. Once it has means, it scores by the cosine with each, times `SCALE`."""

    SCALE = 10.0
    means: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = Linear(width)
        self.register_buffer("means", torch.zeros(0, width))

    def grow(self, classes: int) -> None:
        """The means are about to go stale, so they are dropped."""
        self.linear.grow(classes)
        self.means = self.means[:0]

    def forward(self, features: Tensor) -> Tensor:
        return self.SCALE * F.normalize(features) @ self.means.T if len(self.means) else self.linear(features)
