"""What the methods on a frozen backbone share: gather class moments, then solve for a head."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from perdure.core.method import Method
from perdure.core.net import Head, Net
from perdure.core.stage import Do, Stage
from perdure.core.task import Examples, Task
from perdure.errors import PerdureError
from perdure.nets.heads import OneOf
from perdure.ops import moments
from perdure.ops.calibration import calibrate
from perdure.ops.moments import Moments, Scatter
from perdure.settings.recipe import Recipe

STEP = 5.0
"""The factor between the shrinkages that are tried."""


class Estimator(nn.Module, ABC):
    """One kind of head, and the moments that it is solved from."""

    name: ClassVar[str]
    kind: ClassVar[Scatter]
    usual: ClassVar[float] = 0.0
    """The shrinkage that the search starts from, and that is used when nothing is held out."""
    counts: Tensor
    means: Tensor
    triangles: Tensor

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        for name in ("counts", "means", "triangles"):
            self.register_buffer(name, torch.empty(0))

    @property
    def shrinkage(self) -> float | None:
        """The user's choice, or None to search."""
        return 0.0

    @abstractmethod
    def head(self, width: int) -> Head: ...

    def view(self, head: Any, features: Tensor) -> Tensor:
        """The features as this estimator takes their moments."""
        return features

    @abstractmethod
    def solve(self, head: Any, moments: Moments, shrinkage: float) -> dict[str, Tensor]:
        """The head's new tensors, by name."""

    def recall(self, head: Head, net: Net) -> Moments:
        """The stored moments, with room for the net's classes."""
        width = self.view(head, torch.ones(1, net.backbone.width, device=net.device)).shape[1]
        recalled = moments.empty(len(net.classes), width, self.kind, net.device)
        if known := len(self.counts):
            recalled.counts[:known], recalled.means[:known] = self.counts, self.means
            moments.unpack_(recalled.scatter, self.triangles)
        return recalled

    def remember(self, gathered: Moments) -> None:
        self.counts, self.means = gathered.counts.clone(), gathered.means.clone()
        self.triangles = moments.pack(gathered.scatter)


class ClosedForm(Method):
    """Solves each of its estimators, and serves the one with the least log loss on held-out examples."""

    frozen = True
    kinds: ClassVar[tuple[type[Estimator], ...]]
    """In order of preference, where held-out examples do not decide."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._estimators = {kind.name: kind(recipe) for kind in self.kinds}
        self.estimators = nn.ModuleDict(self._estimators)
        self._moments: dict[str, Moments] = {}
        self._shrinkage = 0.0

    def head(self, width: int) -> Head:
        return OneOf({name: estimator.head(width) for name, estimator in self._estimators.items()})

    def plan(self, net: Net, task: Task) -> list[Stage]:
        return [Do("gather", "learn", self.gather), Do("solve", "refine", self.solve)]

    def gather(self, net: Net, task: Task) -> None:
        self._moments = {name: each.recall(_option(net, name), net) for name, each in self._estimators.items()}
        self._learn(net, task.train)

    def solve(self, net: Net, task: Task) -> None:
        held_out = Examples(net.all_features(task.held_out), task.held_out.labels, encoded=True)
        results = {name: self._tune(net, name, held_out) for name in self._estimators}
        best = min(results, key=lambda name: results[name][0])
        _heads(net).choose(best)
        self._shrinkage = results[best][1]
        words = f"the {best} head" + (f" with shrinkage {self._shrinkage:.2g}" if self._shrinkage else "")
        if len(held_out) and len(results) > 1:
            words += f" (held-out log loss: {', '.join(f'{name} {loss:.3f}' for name, (loss, _) in results.items())})"
        self.choices = [words]

    def absorb(self, net: Net, probe: Examples, spent: Examples) -> None:
        if len(spent):
            self._learn(net, spent)
        name = _heads(net).name
        # From here on the moments hold the probe, so they are dropped and never remembered.
        self._moments = {name: self._moments[name]}
        self._add(net, probe)
        _assign(_option(net, name), self._solution(net, name, self._shrinkage))
        self._moments = {}

    def _learn(self, net: Net, examples: Examples) -> None:
        self._add(net, examples)
        for name, gathered in self._moments.items():
            self._estimators[name].remember(gathered)

    def _add(self, net: Net, examples: Examples) -> None:
        for features, labels in net.encode(examples):
            for name, gathered in self._moments.items():
                moments.add_(gathered, self._estimators[name].view(_option(net, name), features), labels)

    def _solution(self, net: Net, name: str, shrinkage: float) -> dict[str, Tensor]:
        try:
            return self._estimators[name].solve(_option(net, name), self._moments[name], shrinkage)
        except FloatingPointError as error:
            raise PerdureError(f"The {name} head cannot be solved: {error}. Scale the inputs down.") from error

    def _tune(self, net: Net, name: str, held_out: Examples) -> tuple[float, float]:
        """Leave the named head at its best shrinkage, and return its held-out log loss and that shrinkage."""
        estimator, head = self._estimators[name], _option(net, name)
        start = estimator.usual if estimator.shrinkage is None else estimator.shrinkage
        best: tuple[float, float, dict[str, Tensor]] | None = None

        def loss(power: int) -> float:
            nonlocal best
            shrinkage = start * STEP**power
            solution = self._solution(net, name, shrinkage)
            _assign(head, solution)
            _heads(net).choose(name)
            value = calibrate(net.scores(held_out), held_out.labels).loss if len(held_out) else 0.0
            if best is None or value < best[0]:
                best = value, shrinkage, solution
            return value

        if estimator.shrinkage is None and len(held_out):
            descend(cache(loss))
        else:
            loss(0)
        assert best
        _assign(head, best[2])
        return best[:2]


def descend(loss: Callable[[int], float], reach: int = 4) -> None:
    """Try 0, then whole numbers in whichever direction helps, for as long as each gains at least 1%."""
    for direction in (-1, 1):
        at = 0
        while abs(at) < reach and 0.99 * loss(at) > loss(at + direction):
            at += direction
        if at:
            return


def _heads(net: Net) -> OneOf:
    assert isinstance(net.head, OneOf)
    return net.head


def _option(net: Net, name: str) -> Any:
    return _heads(net).options[name]


def _assign(head: Head, tensors: dict[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        getattr(head, name).data = tensor.contiguous()
