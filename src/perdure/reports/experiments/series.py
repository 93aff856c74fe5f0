"""The numbers behind the charts. Each function takes the runs of one variant, or a single run, and averages them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from perdure.auditing.distribution import METRICS
from perdure.auditing.matrix import Figures
from perdure.auditing.runs import Audit, Epoch

MEASURES = ("accuracy", *METRICS)


@dataclass(frozen=True)
class History:
    """Accuracy and the six metrics at some moments of training, in the order of MEASURES."""

    times: np.ndarray
    """(moments,). Task t, counted from 0, runs from just after t to t + 1, however many epochs it takes."""
    values: np.ndarray
    """(moments, tasks, measures), and NaN for a task that has not begun."""
    chance: np.ndarray
    """(moments, measures)"""
    thinned: bool

    @property
    def learning(self) -> np.ndarray:
        """(moments,): the task being learned."""
        return np.ceil(self.times).astype(int) - 1

    def current(self) -> np.ndarray:
        return self.values[np.arange(len(self.times)), self.learning]

    def earlier(self) -> np.ndarray:
        """(moments, measures): the mean over the tasks before the one being learned, and NaN during the first."""
        before = np.arange(self.values.shape[1]) < self.learning[:, None]
        totals = np.where(before[..., None], self.values, 0).sum(1)
        return totals / np.where(self.learning, self.learning, np.nan)[:, None]


@dataclass(frozen=True)
class Collapse:
    """The classes that end at 0% accuracy. A class counts once for each run in which it does."""

    values: np.ndarray
    """(classes, metrics)"""
    out_of: int
    chance: dict[str, float]

    def quartiles(self) -> np.ndarray:
        """(metrics, 5): the least value, the three quartiles, and the greatest."""
        return np.quantile(self.values, [0, 0.25, 0.5, 0.75, 1], axis=0).T


def spaced(count: int, most: int) -> list[int]:
    """Up to `most` evenly spaced positions among `count`, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def mean_matrix(runs: Sequence[Figures]) -> np.ndarray:
    return np.mean([np.array(run.matrix, float) for run in runs], axis=0)


def overall(runs: Sequence[Audit]) -> np.ndarray:
    """(tasks,): the accuracy on the tasks so far, after each one."""
    return np.mean([run.incremental_accuracies for run in runs], axis=0)


def history(runs: Sequence[Audit], most: int) -> History | None:
    """About `most` moments in all. Runs whose tasks differ in length are matched by the share of the task done."""
    tasks = len(runs[0].matrix)
    grouped: list[list[list[Epoch]]] = [[[] for _ in runs] for _ in range(tasks)]
    for position, run in enumerate(runs):
        for epoch in run.epochs or ():
            grouped[epoch.task][position].append(epoch)
    times, values, chance, thinned = [], [], [], False
    for task, by_run in enumerate(grouped):
        count = min(max(2, most // tasks), *map(len, by_run))
        if not count:
            continue
        thinned |= any(len(epochs) > count for epochs in by_run)
        picks = [spaced(len(epochs), count) if count > 1 else [len(epochs) - 1] for epochs in by_run]
        for moment in zip(*picks, strict=True):
            chosen = [epochs[index] for index, epochs in zip(moment, by_run, strict=True)]
            done = np.mean([(index + 1) / len(epochs) for index, epochs in zip(moment, by_run, strict=True)])
            block = np.full((len(runs), tasks, len(MEASURES)), np.nan)
            for rows, epoch in zip(block, chosen, strict=True):
                rows[: len(epoch.by_task)] = [in_order(measured) for measured in epoch.by_task]
            times.append(task + done)
            values.append(block.mean(0))
            chance.append(np.mean([in_order(epoch.chance) for epoch in chosen], axis=0))
    return History(np.array(times), np.array(values), np.array(chance), thinned) if times else None


def after_tasks(runs: Sequence[Audit]) -> np.ndarray | None:
    """(2, tasks, measures): the mean over the classes after each task, and its chance level."""
    if not all(run.standings for run in runs):
        return None
    each = [[[in_order(x.mean), in_order(x.chance)] for x in run.standings or ()] for run in runs]
    return np.mean(each, axis=0).swapaxes(0, 1)


def collapse(runs: Sequence[Audit]) -> Collapse | None:
    if not (ends := [run.standings[-1] for run in runs if run.standings]):
        return None
    classes = [measured for end in ends for measured in end.per_class.values()]
    lost = [[measured[name] for name in METRICS] for measured in classes if measured["accuracy"] == 0]
    return Collapse(np.array(lost).reshape(-1, len(METRICS)), len(classes), ends[0].chance)


def in_order(measured: dict[str, float]) -> list[float]:
    return [measured.get(name, np.nan) for name in MEASURES]
