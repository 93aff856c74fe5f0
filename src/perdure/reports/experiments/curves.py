"""Line charts over the tasks and the epochs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from perdure.auditing.runs import Audit
from perdure.reports.experiments import series
from perdure.reports.experiments.canvas import COLOURS, Canvas, Key, colour, task_ticks
from perdure.reports.experiments.tables import MEASURE_NAMES

LARGE = (510, 340)
MOST_POINTS = 200
MOST_POINTS_IN_A_GRID = 60
CHANCE = Key("chance", "chance")
CURRENT = Key(colour(1), "the task being learned")


@dataclass(frozen=True)
class Panels:
    """Charts that share a legend."""

    charts: list[Canvas]
    keys: list[Key]
    thinned: bool = False


def by_task(run: Audit) -> Panels:
    """Each task's accuracy from when it was learned, and the accuracy on all tasks so far."""
    matrix = series.mean_matrix([run])
    followed = series.spaced(len(matrix), COLOURS)
    lines = {Key(colour(i), f"task {task + 1}"): (task, matrix[task:, task]) for i, task in enumerate(followed)}
    lines[Key("mean", "all tasks so far")] = (0, series.overall([run]))
    return Panels([_accuracies("Accuracy after each task", lines)], list(lines), len(followed) < len(matrix))


def by_variant(variants: dict[Key, list[Audit]]) -> Canvas:
    lines = {key: (0, series.overall(runs)) for key, runs in variants.items()}
    return _accuracies("Accuracy on the tasks so far", lines)


def by_epoch(runs: Sequence[Audit], each_task: bool) -> Panels | None:
    """A chart for each measure, with a line for each task, or else one for whichever task is being learned."""
    if not (history := series.history(runs, MOST_POINTS if each_task else MOST_POINTS_IN_A_GRID)):
        return None
    tasks = history.values.shape[1]
    if each_task:
        followed = enumerate(series.spaced(tasks, COLOURS))
        lines = {Key(colour(i), f"task {task + 1}"): history.values[:, task] for i, task in followed}
    else:
        lines = {CURRENT: history.current()}
    lines |= {Key("mean", "mean of the earlier tasks"): history.earlier(), CHANCE: history.chance}
    lines = {key: values for key, values in lines.items() if not np.isnan(values).all()}
    boundaries = np.flatnonzero(np.diff(history.learning)) + 1
    # These two change their subject at a boundary, so a line across it would show a change that never happened.
    # With one epoch a task, though, breaking them would leave no line at all.
    broken = {CHANCE, CURRENT} if len(boundaries) + 1 < len(history.times) else set()
    charts = _measures(tasks, "task, and the epochs within it")
    for index, chart in enumerate(charts):
        chart.verticals("boundary", range(1, tasks))
        for key, values in lines.items():
            breaks = boundaries if key in broken else boundaries[:0]
            xs, ys = (np.insert(each, breaks, np.nan) for each in (history.times, values[:, index]))
            chart.line(key.style, xs, ys)
    return Panels(charts, list(lines), history.thinned)


def after_each_task(runs: Sequence[Audit]) -> Panels | None:
    """A chart for each measure, for runs that have logits and no epochs."""
    if (found := series.after_tasks(runs)) is None:
        return None
    (means, chance), tasks, key = found, found.shape[1], Key("mean", "mean over the classes seen")
    charts = _measures(tasks, "after task")
    for index, chart in enumerate(charts):
        chart.line(key.style, np.arange(tasks) + 0.5, means[:, index])
        chart.line(CHANCE.style, np.arange(tasks + 1).repeat(2)[1:-1], chance[:, index].repeat(2))
    return Panels(charts, [key, CHANCE])


def _accuracies(title: str, lines: dict[Key, tuple[int, np.ndarray]]) -> Canvas:
    """Each line is the task at which it starts, and its values from there on."""
    tasks = max(start + len(values) for start, values in lines.values())
    chart = Canvas(title, (0.5, tasks + 0.5), (0, 1), LARGE)
    chart.x_axis("after task", task_ticks(tasks))
    chart.y_axis("accuracy, %", {percent / 100: str(percent) for percent in range(0, 101, 20)})
    for key, (start, values) in lines.items():
        shown = np.array(series.spaced(len(values), MOST_POINTS))
        chart.line(key.style, start + shown + 1, values[shown])
    return chart


def _measures(tasks: int, axis: str) -> list[Canvas]:
    charts = [Canvas(MEASURE_NAMES[name], (0, tasks), (0, 1)) for name in series.MEASURES]
    for chart in charts:
        chart.x_axis(axis, task_ticks(tasks, -0.5))
        chart.y_axis("", {level: f"{level:g}" for level in (0, 0.25, 0.5, 0.75, 1)})
    return charts
