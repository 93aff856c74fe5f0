"""A run's audit from the logits that it saved after each task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from perdure.auditing import distribution
from perdure.auditing.matrix import Figures, figures
from perdure.settings.spec import Spec

LabelSpace = Literal["seen", "all", "task"]
"""The classes that compete for an example: those seen so far, all of them, or those of its own task."""


@dataclass(frozen=True)
class Logits:
    values: Sequence[np.ndarray]
    """(examples, classes) after each task. NaN is a score that was not saved, and -inf a class with no output yet."""
    labels: np.ndarray
    class_tasks: np.ndarray
    """For each class, the task that brings it."""
    example_tasks: np.ndarray
    """For each example, its task. That is its class's, unless later tasks bring new domains of the same classes."""
    untrained: np.ndarray | None = None
    """(examples, classes) before the first task."""

    def competing(self, space: LabelSpace, step: int, task: int) -> np.ndarray:
        """Which classes compete for an example of `task`, after task `step`."""
        if space == "task" and (own := self.class_tasks == task).any():
            return own
        return self.class_tasks <= (step if space == "seen" else np.inf)


class Standing(Spec):
    """Accuracy and the six distributional metrics after one task, among the classes seen so far."""

    classes: int
    mean: dict[str, float]
    """Over the classes that have examples."""
    chance: dict[str, float]
    per_class: dict[int, dict[str, float]]


def by_label_space(run: Logits) -> dict[LabelSpace, Figures]:
    """A space whose lower triangle needs logits that were not saved is left out."""
    tasks = len(run.values)
    matrices: dict[LabelSpace, np.ndarray] = {space: np.full((tasks, tasks), np.nan) for space in get_args(LabelSpace)}
    for task in range(tasks):
        rows = np.flatnonzero(run.example_tasks == task)
        for step in range(tasks):
            scores, labels = run.values[step][rows], run.labels[rows]
            for space, cells in matrices.items():
                if task <= step or (space != "seen" and scores.max() != -np.inf):
                    cells[step, task] = accuracy(scores, labels, run.competing(space, step, task))
    weights, lower = np.bincount(run.example_tasks), np.tril_indices(tasks)
    return {space: figures(cells, weights) for space, cells in matrices.items() if not np.isnan(cells[lower]).any()}


def accuracy(scores: np.ndarray, labels: np.ndarray, competing: np.ndarray) -> float:
    scores = scores[:, competing]
    return np.nan if np.isnan(scores).any() else float((np.flatnonzero(competing)[scores.argmax(1)] == labels).mean())


def measures(logits: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Accuracy and the six distributional metrics, for each example."""
    return {"accuracy": logits.argmax(1) == labels} | distribution.standing(logits, labels)


def chance(classes: int) -> dict[str, float]:
    return {"accuracy": 1 / classes} | distribution.chance(classes)


def standings(run: Logits) -> list[Standing]:
    found = []
    for step, values in enumerate(run.values):
        seen, rows = np.flatnonzero(run.class_tasks <= step), np.flatnonzero(run.example_tasks <= step)
        each = measures(values[np.ix_(rows, seen)], np.searchsorted(seen, run.labels[rows]))
        present, members, counts = np.unique(run.labels[rows], return_inverse=True, return_counts=True)
        means = {name: np.bincount(members, metric) / counts for name, metric in each.items()}
        standing = Standing(
            classes=len(seen),
            mean={name: metric.mean() for name, metric in means.items()},
            chance=chance(len(seen)),
            per_class={k: {name: metric[i] for name, metric in means.items()} for i, k in enumerate(present.tolist())},
        )
        found.append(standing)
    return found
