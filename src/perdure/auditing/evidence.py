"""What the gate is given: scores on examples that nothing was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from perdure.auditing.answers import measure
from perdure.auditing.drift import Drift

FEWEST = 3
"""Held-out examples that a class needs for a check of its own."""
FEWEST_TAUGHT = 9
"""Examples that a class needs in the batch to be blamed, and held-out ones that a set of classes needs."""


class Baseline(NamedTuple):
    """An earlier version's answers."""

    version: int
    classes: int
    """It knew this many classes: the first of the candidate's."""
    answers: np.ndarray
    """One record for each example, blank where it gave none."""
    named: tuple[int, ...] = ()
    """The classes that were reported as slipping when it was made."""

    @property
    def predictions(self) -> np.ndarray:
        return self.answers["prediction"]


@dataclass(frozen=True)
class Evidence:
    classes: Sequence[str]
    labels: np.ndarray
    scores: np.ndarray
    """The candidate's, (examples, classes)."""
    baselines: Sequence[Baseline]
    """The current version, then its ancestors."""
    fresh: np.ndarray
    """The rows that were held out of this batch."""
    given: np.ndarray
    """The rows that came from the user's own holdout."""
    batch_labels: np.ndarray
    """The label of every example in the batch, held out or not."""
    batch_former: np.ndarray
    """For each of those, the other class that the model once learned that very input as, or -1."""
    tabular: bool = False
    """The batch's labels came from a table's column."""
    frozen: bool = False
    """The backbone was not trained, so only the batch's labels can have harmed an old class."""
    temperature: float = 1.0
    """The scores divided by this are calibrated logits."""
    drift: Drift | None = None
    """From the current version, if there is one."""

    @staticmethod
    def alone(
        classes: Sequence[str], labels: np.ndarray, scores: np.ndarray, taught: np.ndarray, temperature: float = 1.0
    ) -> Evidence:
        """With no earlier version to compare with. `taught` has the label of every example that it learned."""
        none, former = np.empty(0, np.int64), np.full(len(taught), -1)
        return Evidence(classes, labels, scores, (), none, none, taught, former, temperature=temperature)

    @property
    def old(self) -> int:
        return self.baselines[0].classes if self.baselines else 0

    @cached_property
    def predictions(self) -> np.ndarray:
        return self.scores.argmax(1)

    @cached_property
    def answers(self) -> np.ndarray:
        return measure(self.scores, self.labels, self.temperature)

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.classes))

    @cached_property
    def sizes(self) -> np.ndarray:
        """How many examples of each class the batch has."""
        return np.bincount(self.batch_labels, minlength=len(self.classes))

    @cached_property
    def _best_among(self) -> dict[int, np.ndarray]:
        """The predictions among each baseline's classes, from one pass over the scores however many there are."""
        rows, best, found = np.arange(len(self.labels)), np.zeros(len(self.labels), np.int64), {}
        for start, end in pairwise(sorted({0, *(baseline.classes for baseline in self.baselines)})):
            rival = start + self.scores[:, start:end].argmax(1)
            found[end] = best = np.where(self.scores[rows, rival] > self.scores[rows, best], rival, best)
        return found

    def paired(self, baseline: Baseline) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows that a baseline answered, and whether it and the candidate were right among its classes alone."""
        rows = np.flatnonzero((baseline.predictions >= 0) & (self.labels < baseline.classes))
        labels = self.labels[rows]
        return rows, baseline.predictions[rows] == labels, self._best_among[baseline.classes][rows] == labels

    def names(self, positions: np.ndarray | Sequence[int]) -> tuple[str, ...]:
        return tuple(self.classes[position] for position in positions)
