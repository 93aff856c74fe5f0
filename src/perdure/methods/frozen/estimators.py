"""The class moments that closed-form heads are solved from."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn

from perdure.core.net import Head, Net
from perdure.core.regrouping import Regrouping
from perdure.core.task import Examples
from perdure.nets.heads import Blend
from perdure.ops import moments
from perdure.ops.moments import Moments, Scatter
from perdure.ops.pooling import pooled, regrouped
from perdure.settings.recipe import Recipe

Gathered = dict[str, Moments]
"""Moments that are being worked on, by their estimator's name."""


class Estimator(nn.Module, ABC):
    """One kind of head, and the moments that it is solved from."""

    name: ClassVar[str]
    kind: ClassVar[Scatter]
    usual: ClassVar[float] = 0.0
    """The shrinkage that a search starts from."""
    counts: Tensor
    means: Tensor
    triangles: Tensor
    found: Tensor
    """The shrinkage that the latest search chose."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        for name in ("counts", "means", "triangles"):
            self.register_buffer(name, torch.empty(0))
        self.register_buffer("found", torch.tensor(self.usual, dtype=torch.float64))

    @property
    def shrinkage(self) -> float | None:
        """The user's choice, or None to search."""
        return 0.0

    @property
    def in_use(self) -> float:
        return float(self.found) if self.shrinkage is None else self.shrinkage

    @abstractmethod
    def head(self, width: int) -> Head: ...

    def begin(self, head: Any, net: Net, examples: int) -> None:
        """Size the head for a first batch of so many examples."""

    def meet(self, head: Any, others: Iterable[Any]) -> None:
        """Cut the head's view down to the part that other models' heads have too."""

    def view(self, head: Any, features: Tensor) -> Tensor:
        """The features as this estimator takes their moments."""
        return features

    def mean_view(self, head: Any, means: Tensor, covariance: Tensor) -> Tensor:
        """An estimate of the mean view of each class, from its mean feature and the covariance about that."""
        return self.view(head, means)

    @abstractmethod
    def solve(self, head: Any, moments: Moments, shrinkage: float) -> dict[str, Tensor]:
        """The head's new tensors, by name."""

    def scale(self, head: Any, moments: Moments) -> float:
        """A measure of the solved head's scores, if more examples change their scale and its parameters set it."""
        return 1.0

    def recall(self, head: Head, net: Net) -> Moments:
        """The stored moments of the head's view, with room for the net's classes."""
        width = self.view(head, torch.ones(1, net.backbone.width, device=net.device)).shape[1]
        recalled = moments.empty(len(net.classes), width, self.kind, net.device)
        if known := len(self.counts):
            recalled.counts[:known], recalled.means[:known] = self.counts, self.means[:, :width]
            moments.unpack_(recalled.scatter, self.triangles)
        return recalled

    def remember(self, gathered: Moments) -> None:
        self.counts, self.means = gathered.counts.clone(), gathered.means.clone()
        self.triangles = moments.pack(gathered.scatter)


class Estimators(nn.ModuleDict):
    """Several estimators, by name, which have all seen the same features."""

    def __init__(self, kinds: Iterable[type[Estimator]], recipe: Recipe) -> None:
        super().__init__({kind.name: kind(recipe) for kind in kinds})

    def __getitem__(self, name: str) -> Estimator:
        return cast(Estimator, super().__getitem__(name))

    def recall(self, net: Net) -> Gathered:
        return {name: self[name].recall(option(net, name), net) for name in self}

    def add(self, net: Net, gathered: Gathered, examples: Examples) -> None:
        """Add the examples to these moments, and leave the stored ones alone."""
        for features, labels in net.encode(examples):
            for name, each in gathered.items():
                moments.add_(each, self[name].view(option(net, name), features), labels)

    def learn(self, net: Net, gathered: Gathered, examples: Examples) -> Gathered:
        """Add the examples to these moments, and store the sum."""
        self.add(net, gathered, examples)
        return self._remember(gathered)

    def pool(self, net: Net, parts: Sequence[tuple[Estimators, Net, Tensor, int]]) -> Gathered:
        """Store the sum of other models' moments. Each comes with its classes' places and a sign, as in `pooled`."""
        gathered = {}
        for name in self:
            self[name].meet(head := option(net, name), (option(part[1], name) for part in parts))
            each = [(theirs[name].recall(head, own), at, sign) for theirs, own, at, sign in parts]
            gathered[name] = pooled(each, len(net.classes), self[name].kind)
        return self._remember(gathered)

    def regroup(self, net: Net, regrouping: Regrouping) -> None:
        self._remember({name: regrouped(x, regrouping.places, self[name].kind) for name, x in self.recall(net).items()})

    def _remember(self, gathered: Gathered) -> Gathered:
        for name, each in gathered.items():
            self[name].remember(each)
        return gathered


def heads(net: Net) -> Blend:
    assert isinstance(net.head, Blend)
    return net.head


def option(net: Net, name: str) -> Any:
    return heads(net).options[name]
