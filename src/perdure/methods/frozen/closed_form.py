"""What the methods on a frozen backbone share: gather class moments, then solve for a head."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from operator import attrgetter
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from perdure.core.method import Method
from perdure.core.net import BLOCK, ENOUGH_EXAMPLES, Head, Net
from perdure.core.regrouping import Regrouping
from perdure.core.stage import Do, Stage
from perdure.core.task import Examples, Task
from perdure.errors import PerdureError
from perdure.methods.frozen.estimators import Estimator, Estimators, Gathered, heads, option
from perdure.nets.heads import Blend
from perdure.ops.calibration import Calibration, calibrate
from perdure.ops.moments import Moments
from perdure.settings.recipe import Recipe

STEP = 5.0
"""The factor between the shrinkages that are tried."""
SHARES = (0.25, 0.5)
"""The weights that are tried for a second head's calibrated logits."""
GAIN = 0.99
"""A further step or a second head must bring the Brier score below this share of what it was."""


class _Tuned(NamedTuple):
    """A head at one shrinkage, and how it did on the held-out examples."""

    fit: Calibration
    shrinkage: float
    solution: dict[str, Tensor]
    scores: Tensor


class ClosedForm(Method):
    """Solves each of its estimators, and serves the one, or the blend of two, with the best held-out Brier score."""

    frozen = True
    kinds: ClassVar[tuple[type[Estimator], ...]]
    """The first is served until held-out examples decide."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.estimators = Estimators(self.kinds, recipe)
        self._moments: Gathered = {}
        self.brier: float | None = None
        """Of the head that was last solved, if it was searched for."""

    def head(self, width: int) -> Head:
        return Blend({name: self.estimators[name].head(width) for name in self.estimators})

    def grow(self, net: Net, task: Task) -> None:
        super().grow(net, task)
        for name in () if task.index else self.estimators:
            self.estimators[name].begin(option(net, name), net, len(task.train))

    def plan(self, net: Net, task: Task) -> list[Stage]:
        return [Do("gather", "learn", self.gather), Do("solve", "refine", self.solve)]

    def gather(self, net: Net, task: Task) -> None:
        self._moments = self.estimators.learn(net, self.estimators.recall(net), task.train)

    def solve(self, net: Net, task: Task) -> None:
        if len(task.held_out) < ENOUGH_EXAMPLES or not net.can_tune_on(task.held_out):
            self._solve_as_chosen(net)
            self.brier = None
            self.choices = [f"{self._in_words(net)}, without a search, since too little was held out"]
            return
        features, labels = net.all_features(task.held_out).to(net.device), task.held_out.labels
        tuned = {name: self._tune(net, name, features, labels) for name in self.estimators}
        first, *others = sorted(tuned, key=lambda name: tuned[name].fit.brier)
        best, weights = GAIN * tuned[first].fit.brier, {first: 1.0}
        briers = {name: each.fit.brier for name, each in tuned.items()}
        for second, share in product(others, SHARES):
            mix = {first: (1 - share) / tuned[first].fit.temperature, second: share / tuned[second].fit.temperature}
            brier = calibrate(mix[first] * tuned[first].scores + mix[second] * tuned[second].scores, labels).brier
            if brier < best:
                best, weights, briers["blend"] = brier, mix, brier
        heads(net).choose(weights)
        self.brier = min(briers.values())
        figures = f" (held-out Brier score: {', '.join(f'{name} {brier:.3f}' for name, brier in briers.items())})"
        self.choices = [self._in_words(net) + (figures if others else "")]

    def absorb(self, net: Net, probe: Examples, spent: Examples) -> None:
        fitted = self._scales(net)
        if len(spent):
            self.estimators.learn(net, self._moments, spent)
        # From here on the moments hold the probe, so they are dropped and never remembered.
        self._moments = {name: self._moments[name] for name in heads(net).active}
        if len(probe) or len(spent):
            self.estimators.add(net, self._moments, probe)
            self._solve_as_chosen(net)
            # The temperature and the blend's weights were fitted before.
            for name, scale in self._scales(net).items():
                for weight in option(net, name).parameters():
                    weight.data = weight.data * (fitted[name] / scale)
        self._moments = {}

    def join(self, net: Net, parts: Sequence[tuple[ClosedForm, Net, Tensor, int]], held_out: Examples) -> None:
        """Solve for the net from other models' moments. Each comes with its classes' places and a sign, as `pooled`."""
        self._moments = self.estimators.pool(net, [(part[0].estimators, *part[1:]) for part in parts])
        self.solve(net, Task(0, (), held_out.take(torch.arange(0)), held_out))

    def regroup(self, net: Net, regrouping: Regrouping) -> None:
        """The moments are exact, and the head is a stand-in until `join` solves it again."""
        self.estimators.regroup(net, regrouping)
        super().regroup(net, regrouping)

    def _scales(self, net: Net) -> dict[str, float]:
        return {name: self.estimators[name].scale(option(net, name), self._moments[name]) for name in heads(net).active}

    def _solve_as_chosen(self, net: Net) -> None:
        for name in heads(net).active:
            _assign(option(net, name), self.solution(net, name, self.estimators[name].in_use, self._moments[name]))

    def solution(self, net: Net, name: str, shrinkage: float, gathered: Moments) -> dict[str, Tensor]:
        try:
            return self.estimators[name].solve(option(net, name), gathered, shrinkage)
        except FloatingPointError as error:
            raise PerdureError(f"The {name} head cannot be solved: {error}. Scale the inputs down.") from error

    @torch.no_grad()
    def _tune(self, net: Net, name: str, features: Tensor, labels: Tensor) -> _Tuned:
        """Leave the named head at the shrinkage with the least Brier score."""
        estimator, head = self.estimators[name], option(net, name)
        start = estimator.usual if estimator.shrinkage is None else estimator.shrinkage
        best: _Tuned | None = None

        def loss(power: int) -> float:
            nonlocal best
            shrinkage = start * STEP**power
            _assign(head, solution := self.solution(net, name, shrinkage, self._moments[name]))
            scores = torch.cat([head(block).cpu() for block in features.split(BLOCK)])
            fit = calibrate(scores, labels)
            if best is None or fit.brier < best.fit.brier:
                best = _Tuned(fit, shrinkage, solution, scores)
            return fit.brier

        if estimator.shrinkage is None:
            descend(cache(loss))
        else:
            loss(0)
        assert best
        _assign(head, best.solution)
        estimator.found.fill_(best.shrinkage)
        return best

    def _in_words(self, net: Net) -> str:
        shrinkages = {name: self.estimators[name].in_use for name in heads(net).active}
        words = [f"the {name} head" + (f" with shrinkage {g:.2g}" if g else "") for name, g in shrinkages.items()]
        return " blended with ".join(words)


def descend(loss: Callable[[int], float], reach: int = 4) -> None:
    """Try 0, then whole numbers in whichever direction helps, for as long as each gains at least 1%."""
    for direction in (-1, 1):
        at = 0
        while abs(at) < reach and GAIN * loss(at) > loss(at + direction):
            at += direction
        if at:
            return


def _assign(head: Head, tensors: dict[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        attrgetter(name)(head).data = tensor.contiguous()
