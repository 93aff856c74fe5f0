"""A run's audit from the logits that it saved after each task."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from perdure.auditing import distribution
from perdure.auditing.matrix import Figures, figures
from perdure.settings.spec import Spec

LabelSpace = Literal["seen", "all", "task"]
"""The classes that compete for an example: those seen so far, all of them, or those of its own task."""


@dataclass(frozen=True)
class Logits:
    values: np.ndarray
    """(tasks, examples, classes). A class's column may be NaN before its task."""
    labels: np.ndarray
    class_tasks: np.ndarray
    """For each class, the task that brings it."""


class Standing(Spec):
    """Accuracy and the six distributional metrics after one task, among the classes seen so far."""

    classes: int
    mean: dict[str, float]
    """Over the classes that have examples."""
    chance: dict[str, float]
    per_class: dict[int, dict[str, float]]


def by_label_space(run: Logits) -> dict[LabelSpace, Figures]:
    """A space whose lower triangle needs logits that were not saved is left out."""
    tasks, owners = len(run.values), run.class_tasks[run.labels]
    matrices: dict[LabelSpace, np.ndarray] = {
        space: np.full((tasks, tasks), np.nan) for space in ("seen", "all", "task")
    }
    for task in range(tasks):
        rows = np.flatnonzero(owners == task)
        for step in range(tasks):
            scores, labels = run.values[step, rows], run.labels[rows]
            matrices["all"][step, task] = _accuracy(scores, labels, run.class_tasks >= 0)
            matrices["task"][step, task] = _accuracy(scores, labels, run.class_tasks == task)
            if task <= step:
                matrices["seen"][step, task] = _accuracy(scores, labels, run.class_tasks <= step)
    weights, lower = np.bincount(owners), np.tril_indices(tasks)
    return {space: figures(cells, weights) for space, cells in matrices.items() if not np.isnan(cells[lower]).any()}


def _accuracy(scores: np.ndarray, labels: np.ndarray, competing: np.ndarray) -> float:
    scores = scores[:, competing]
    return np.nan if np.isnan(scores).any() else float((np.flatnonzero(competing)[scores.argmax(1)] == labels).mean())


def standings(run: Logits) -> list[Standing]:
    found = []
    for step, values in enumerate(run.values):
        seen, rows = np.flatnonzero(run.class_tasks <= step), np.flatnonzero(run.class_tasks[run.labels] <= step)
        logits, labels = values[np.ix_(rows, seen)], np.searchsorted(seen, run.labels[rows])
        each = {"accuracy": logits.argmax(1) == labels} | distribution.standing(logits, labels)
        present, members, counts = np.unique(run.labels[rows], return_inverse=True, return_counts=True)
        means = {name: np.bincount(members, metric) / counts for name, metric in each.items()}
        standing = Standing(
            classes=len(seen),
            mean={name: metric.mean() for name, metric in means.items()},
            chance={"accuracy": 1 / len(seen)} | distribution.chance(len(seen)),
            per_class={k: {name: metric[i] for name, metric in means.items()} for i, k in enumerate(present.tolist())},
        )
        found.append(standing)
    return found
