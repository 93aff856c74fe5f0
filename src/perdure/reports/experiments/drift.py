"""Charts and tables of how far each task moved the backbone."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from perdure.auditing.drift import Drift
from perdure.auditing.runs import Audit
from perdure.reports.experiments.canvas import Canvas, colour, percent_ticks, task_ticks
from perdure.reports.experiments.heat import heat_map
from perdure.reports.experiments.tables import Cell, Number, Table, percent, table

MOST_LAYERS = 30


def later(run: Audit) -> list[Drift]:
    """After the first task, whose move is from weights that know no class. Empty if the backbone stayed."""
    drifts = (run.drift or [])[1:]
    return drifts if any(drift.distance for drift in drifts) else []


def charts(run: Audit) -> list[Canvas]:
    if not (drifts := later(run)):
        return []
    tasks, ticks = len(drifts) + 1, percent_ticks(0, max(drift.relative for drift in drifts))
    if len(ticks) > 8:
        ticks = {max(ticks) * quarter / 4: f"{25 * quarter * max(ticks):.0f}" for quarter in range(5)}
    moved = Canvas("Distance moved", (1.5, tasks + 0.5), (0, max(ticks)), (340, 326))
    moved.x_axis("in task", {at: text for at, text in task_ticks(tasks).items() if at > 1})
    moved.y_axis("% of the weights' norm", {at: text for at, text in ticks.items() if at >= 0})
    moved.line(colour(0), range(2, tasks + 1), [drift.relative for drift in drifts])
    cosines, cka = _triangle([drift.cosines for drift in drifts]), _triangle([drift.cka for drift in drifts])
    return [
        moved,
        heat_map("Cosine between updates", cosines, ("with task", "task"), least=-1),
        heat_map("CKA between features", cka, ("with the model after task", "after task")),
    ]


def _triangle(rows: Sequence[Sequence[float | None]]) -> np.ndarray:
    """Each row is a task's from the second on, and ends just before the diagonal."""
    matrix = np.full((len(rows) + 1,) * 2, np.nan)
    for task, row in enumerate(rows, 1):
        matrix[task, task - len(row) : task] = np.array(row, float)
    return matrix


def by_task(run: Audit) -> Table | None:
    rows: list[list[Cell]] = []
    for task, drift in enumerate(later(run), 2):
        rows.append([Number(task, 0), Number(drift.distance, 3), Number(100 * drift.relative, 2)])
        rows[-1] += [_number(drift.cosine), _number(drift.likeness)]
        bound = drift.bound
        if bound:
            rows[-1] += [_number(bound.radius), _number(bound.largest), f"{bound.acted} of {bound.checks}"]
        else:
            rows[-1] += [None] * 3
    columns = [
        "Task",
        "Distance",
        "Distance, %",
        "Cosine",
        "CKA",
        "Radius",
        "Furthest from the base",
        "The bound acted",
    ]
    return table("Drift in each task", columns, rows, "The cosine and CKA are with the task before.")


def by_layer(run: Audit) -> Table | None:
    drifts = later(run)
    layers = {layer: [x.layers.get(layer, 0) for x in drifts] for drift in drifts for layer in drift.layers}
    furthest = sorted(layers, key=lambda layer: -sum(layers[layer]))[:MOST_LAYERS]
    rows: list[list[Cell]] = [
        [name, Number(100 * fmean(layers[name]), 2), Number(100 * max(layers[name]), 2)] for name in furthest
    ]
    return table("The layers that moved furthest", ["Layer", "Mean, % of its norm", "Most, %"], rows)


def by_variant(variants: dict[str, list[Audit]]) -> Table | None:
    def mean(values: list[float | None]) -> Number | None:
        found = [value for value in values if value is not None]
        return _number(fmean(found) if found else None)

    rows: list[list[Cell]] = []
    for name, runs in variants.items():
        if drifts := [drift for run in runs for drift in later(run)]:
            bounds = [drift.bound for drift in drifts if drift.bound]
            rows.append([name, percent(fmean(drift.relative for drift in drifts))])
            rows[-1] += [mean([x for drift in drifts for x in drift.cosines])]
            rows[-1] += [mean([x for drift in drifts for x in drift.cka])]
            rows[-1].append(percent(fmean(bound.acted / bound.checks for bound in bounds)) if bounds else None)
    columns = ["Variant", "Distance, %", "Cosine between updates", "CKA", "The bound acted, %"]
    return table("Drift", columns, rows, "Means over the tasks after the first, or over all pairs of them.")


def _number(value: float | None) -> Number | None:
    return None if value is None else Number(value, 3)
