"""Cutting a pool into tasks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from perdure.auditing.runs import Scenario
from perdure.errors import PerdureError, listing
from perdure.scenarios.pool import Pool
from perdure.scenarios.spec import CMM_CLASSES, CMM_ORDER, Benchmark, BenchmarkSpec

VALIDATION_ONE_IN, HELD_OUT_ONE_IN = 10, 3


@dataclass(frozen=True)
class Portion:
    """Examples by their number in the pool, which runs on through a permuted benchmark's copies."""

    rows: np.ndarray
    labels: np.ndarray
    """Positions in the curriculum's classes."""
    tasks: np.ndarray

    def where(self, chosen: np.ndarray) -> Portion:
        return Portion(self.rows[chosen], self.labels[chosen], self.tasks[chosen])


@dataclass(frozen=True)
class Curriculum:
    classes: tuple[str, ...]
    """In the order in which they are taught."""
    class_tasks: tuple[int, ...]
    tasks: int
    train: Portion
    held_out: Portion
    scored: Portion
    watched: Portion

    def classes_of(self, task: int) -> tuple[str, ...]:
        pairs = zip(self.classes, self.class_tasks, strict=True)
        return tuple(name for name, owner in pairs if owner == task) or self.classes


def cut(pool: Pool, benchmark: Benchmark, scenario: Scenario, spec: BenchmarkSpec, held_out: int) -> Curriculum:
    groups = _groups(pool, benchmark, benchmark.order(spec))
    if scenario == "domain":
        if len(sizes := {len(group) for group in groups}) > 1:
            raise PerdureError(
                f"The domain scenario needs tasks with equally many classes, and {benchmark.name} has "
                f"{min(sizes)} to {max(sizes)}."
            )
        columns = zip(*groups, strict=True)
        classes = [" / ".join(dict.fromkeys(pool.classes[k] for k in column)) for column in columns]
        class_tasks = [0] * len(classes)
    else:
        class_tasks = [task for task, group in enumerate(groups) for _ in group]
        names = zip((pool.classes[k] for group in groups for k in group), class_tasks, strict=True)
        classes = [f"{name} (task {task + 1})" if benchmark.permuted else name for name, task in names]

    shares = [_divide(pool, k, spec, held_out) for k in range(len(pool.classes))]
    if untaught := [name for name, share in zip(pool.classes, shares, strict=True) if not len(share[0])]:
        raise PerdureError(f"The data has no training example of {listing(untaught)}.")
    train, held, scored, watched = (
        _portion(rows, groups, scenario, len(pool.labels) if benchmark.permuted else 0)
        for rows in zip(*shares, strict=True)
    )
    if unscored := sorted(set(range(len(groups))) - set(scored.tasks.tolist())):
        lacking = listing(pool.classes[k] for k in groups[unscored[0]])
        raise PerdureError(
            f"Task {unscored[0] + 1} cannot be scored: there is no {spec.score_on} example of {lacking}."
        )
    return Curriculum(tuple(classes), tuple(class_tasks), len(groups), train, held, scored, watched)


def _groups(pool: Pool, benchmark: Benchmark, order: int) -> list[list[int]]:
    """The pool's classes in each task."""

    def arranged(count: int) -> np.ndarray:
        if (benchmark.dataset, count, order) == ("cifar100", 100, CMM_ORDER):
            return np.array(CMM_CLASSES.split(), int)
        # The legacy generator, because it is the one that makes 1993 the order of published results.
        return np.random.RandomState(order).permutation(count) if order else np.arange(count)

    count, first = len(pool.classes), benchmark.first
    if benchmark.steps is None:
        if not pool.groups:
            raise PerdureError(f"{benchmark.name} needs the data set's coarse labels, and this copy has none.")
        return [list(pool.groups[place]) for place in arranged(len(pool.groups))]
    if benchmark.permuted:
        if pool.kind != "image":
            raise PerdureError(f"{benchmark.name} permutes pixels, and the data is {pool.kind}s.")
        return [list(range(count))] * benchmark.steps
    if count < first + benchmark.steps:
        raise PerdureError(f"{benchmark.name} needs {first + benchmark.steps} classes or more, and there are {count}.")
    start, rest = np.split(arranged(count), [first])
    return [group.tolist() for group in (start, *np.array_split(rest, benchmark.steps)) if len(group)]


def _divide(pool: Pool, label: int, spec: BenchmarkSpec, held_out: int) -> tuple[np.ndarray, ...]:
    """One class's rows to train on, hold out, score and watch. They are the same for every seed and order."""
    chance = np.random.RandomState(label)
    train, scored = (chance.permutation(rows[pool.labels[rows] == label]) for rows in (pool.train, pool.test))
    if spec.score_on == "validation":
        count = max(len(train) // VALIDATION_ONE_IN, int(len(train) > 1))
        # They follow a limited training share, which is then the one that a run scored on the test split gets.
        start = min(spec.train_per_class or 0, len(train) - count)
        scored, train = train[start : start + count], np.delete(train, slice(start, start + count))
    train, scored = train[: spec.train_per_class], scored[: spec.test_per_class]
    held, train = np.split(train, [min(held_out, len(train) // HELD_OUT_ONE_IN)])
    return train, held, scored, scored[: spec.watched]


def _portion(rows: Sequence[np.ndarray], groups: list[list[int]], scenario: Scenario, copy_length: int) -> Portion:
    pieces, start = [], 0
    for task, group in enumerate(groups):
        for label, k in enumerate(group, start):
            pieces.append(np.stack(np.broadcast_arrays(np.sort(rows[k]) + task * copy_length, label, task)))
        start += 0 if scenario == "domain" else len(group)
    return Portion(*np.concatenate(pieces, axis=1))
