"""Heads: from features to one score a class."""

import math
from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from perdure.core.net import Head, Net
from perdure.core.regrouping import Regrouping
from perdure.ops.kernels import product


def _padded(rows: Tensor, classes: int) -> Tensor:
    return torch.cat([rows.detach()[:classes], rows.new_zeros(max(0, classes - len(rows)), *rows.shape[1:])])


class Linear(Head):
    """A linear layer whose new rows start at zero. With `unit`, features are first scaled to length one."""

    def __init__(self, width: int, unit: bool = False) -> None:
        super().__init__()
        self.unit = unit
        self.weight = nn.Parameter(torch.zeros(0, width))
        self.bias = nn.Parameter(torch.zeros(0))

    def grow(self, classes: int) -> None:
        self.weight, self.bias = (nn.Parameter(_padded(rows, classes)) for rows in (self.weight, self.bias))

    def draw(self, rows: slice) -> None:
        """Give these rows the random weights that `nn.Linear` starts with."""
        bound = self.weight.shape[1] ** -0.5
        self.weight.detach()[rows].uniform_(-bound, bound)

    def regroup(self, regrouping: Regrouping) -> None:
        self.weight = nn.Parameter(regrouping.weights(self.weight))
        self.bias = nn.Parameter(regrouping.biases(self.bias))

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(F.normalize(features) if self.unit else features, self.weight, self.bias)


class WithSpare(Linear):
    """Beside its own rows it has spare ones, which a method grows for one task's training and then drops."""

    def __init__(self, width: int, spare_width: int) -> None:
        super().__init__(width)
        self.spare = Linear(spare_width)


def with_spare(net: Net) -> WithSpare:
    head = net.head.trained
    assert isinstance(head, WithSpare)
    return head


class Proxies(Head):
    """Each class has several directions. Its score is a soft maximum of minus the squared distances from them."""

    gain: Tensor

    def __init__(self, width: int, count: int, gain: float, learn_scale: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(0, count, width))
        self.scale = nn.Parameter(torch.ones(()), learn_scale)
        self.register_buffer("gain", torch.tensor(gain))

    def grow(self, classes: int) -> None:
        known, count, width = self.weight.shape
        fresh = torch.randn(classes - known, count, width).to(self.weight.device) / width**0.5
        self.weight = nn.Parameter(torch.cat([self.weight.detach(), fresh]))

    def regroup(self, regrouping: Regrouping) -> None:
        """A merged class takes its proxies from each of its classes in turn."""
        rows, slots = regrouping.reduced(self.weight, "mean"), torch.arange(self.weight.shape[1])
        for place, members in regrouping.merged.items():
            if len(slots) >= len(members):
                rows[place] = self.weight.detach()[torch.tensor(members)[slots % len(members)], slots]
        self.weight = nn.Parameter(rows)

    def forward(self, features: Tensor) -> Tensor:
        # With the classes last, the softmax over a class's few proxies runs along long rows.
        cosines = F.linear(F.normalize(features), F.normalize(self.weight, dim=2).transpose(0, 1).flatten(0, 1))
        cosines, slope = cosines.unflatten(1, (self.weight.shape[1], -1)), 2 * self.gain**2
        return self.scale * slope * (((slope * cosines).softmax(1) * cosines).sum(1) - 1)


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

    def regroup(self, regrouping: Regrouping) -> None:
        self.weight = regrouping.weights(self.weight)

    def resize(self, features: int) -> None:
        """Keep the first so many features, or draw more."""
        added = torch.randn(max(0, features - len(self.projection)), self.projection.shape[1])
        self.projection = torch.cat([self.projection[:features], added.to(self.projection)])
        self.weight = _padded(self.weight.T, features).T.contiguous()

    def expand(self, features: Tensor) -> Tensor:
        return product(F.normalize(features), self.projection).relu_()

    def expected(self, means: Tensor, covariance: Tensor) -> Tensor:
        """The mean expansion of Gaussian features about each of these means, with their usual length for their own."""
        deviations = (product(self.projection, covariance) * self.projection).sum(1).clamp(min=1e-20).sqrt()
        scores = product(means, self.projection) / deviations
        rectified = scores * torch.special.ndtr(scores) + (-scores.square() / 2).exp() / math.sqrt(2 * math.pi)
        return rectified * deviations / (means.square().sum(-1, keepdim=True) + covariance.trace()).sqrt()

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

    def regroup(self, regrouping: Regrouping) -> None:
        self.means, self.whiteners = regrouping.reduced(self.means, "mean"), regrouping.one(self.whiteners)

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

    def regroup(self, regrouping: Regrouping) -> None:
        for head in self.options.values():
            assert isinstance(head, Head)
            head.regroup(regrouping)

    def forward(self, features: Tensor) -> Tensor:
        return reduce(torch.add, (weight * self.options[name](features) for name, weight in self.active.items()))


class NearestMean(Head):
    """Trains as another head. Once it has means, it scores by the cosine with each, times `SCALE`."""

    SCALE = 10.0
    means: Tensor

    def __init__(self, trained: Head, width: int) -> None:
        super().__init__()
        self.trained = trained
        self.register_buffer("means", torch.zeros(0, width))

    def grow(self, classes: int) -> None:
        """The means are about to go stale, so they are dropped."""
        self.trained.grow(classes)
        self.means = self.means[:0]

    def regroup(self, regrouping: Regrouping) -> None:
        self.trained.regroup(regrouping)
        if len(self.means):
            self.means = F.normalize(regrouping.reduced(self.means, "mean"))

    def forward(self, features: Tensor) -> Tensor:
        return self.SCALE * F.normalize(features) @ self.means.T if len(self.means) else self.trained(features)
