"""Charts of a method's own workings: its merges, and the room that is left in its layers."""

import math

from perdure.auditing.runs import Audit, Merge
from perdure.reports.experiments import series
from perdure.reports.experiments.canvas import COLOURS, Canvas, Key, colour, task_ticks
from perdure.reports.experiments.curves import LARGE, Panels

MOST_LINES = 12
SHARES = {step / 4: f"{step / 4:g}" for step in range(5)}
NEW, OLD, SUM = Key(colour(1), "the new task"), Key(colour(0), "the earlier tasks, summed"), Key("mean", "both")


def coefficients(run: Audit) -> Panels | None:
    if not (merges := _merges(run)):
        return None
    chosen, equal = Key(colour(0), "chosen"), Key("chance", "1/t")
    chart = _over_tasks("The merge's coefficient", run, "share of the plastic model")
    chart.line(equal.style, merges, [1 / task for task in merges])
    chart.line(chosen.style, merges, [merge.coefficient for merge in merges.values()])
    for task, merge in merges.items():
        chart.dot(chosen.style, task, merge.coefficient, 3, f"Task {task}: {merge.coefficient:.3f}, by {merge.rule}")
    return Panels([chart], [chosen, equal])


def lines(run: Audit) -> Panels | None:
    """For some tasks, both losses between the two models, with the chosen point."""
    if not (measured := [(task, merge) for task, merge in _merges(run).items() if merge.line]):
        return None
    charts = []
    for task, merge in (measured[place] for place in series.spaced(len(measured), MOST_LINES)):
        both = [new + old for new, old in zip(merge.new_loss, merge.old_loss, strict=True)]
        top = math.ceil(max(both)) or 1
        chart = Canvas(f"Task {task}: {merge.coefficient:.2f} chosen", (0, 1), (0, top))
        chart.x_axis("from the stable model to the plastic one", SHARES)
        chart.y_axis("loss", {top * share: f"{top * share:g}" for share in SHARES})
        for key, losses in ((NEW, merge.new_loss), (OLD, merge.old_loss), (SUM, both)):
            chart.line(key.style, merge.line, losses)
        chart.verticals("line chance", [merge.coefficient])
        charts.append(chart)
    return Panels(charts, [NEW, OLD, SUM, Key("chance", "the chosen point")], len(charts) < len(measured))


def free_space(run: Audit) -> Panels | None:
    shares = [{space.layer: space.free / space.size for space in each.spaces} for each in run.inside or ()]
    if not any(shares):
        return None
    layers = list(shares[-1])
    keys = [Key(colour(i), layers[place]) for i, place in enumerate(series.spaced(len(layers), COLOURS))]
    chart = _over_tasks("Free directions in each layer", run, "share of the layer's inputs")
    for key in keys:
        chart.line(key.style, range(1, len(shares) + 1), [each.get(key.name, math.nan) for each in shares])
    return Panels([chart], keys, len(keys) < len(layers))


def _merges(run: Audit) -> dict[int, Merge]:
    return {task: each.merge for task, each in enumerate(run.inside or (), 1) if each.merge}


def _over_tasks(title: str, run: Audit, axis: str) -> Canvas:
    chart = Canvas(title, (0.5, len(run.matrix) + 0.5), (0, 1), LARGE)
    chart.x_axis("after task", task_ticks(len(run.matrix)))
    chart.y_axis(axis, SHARES)
    return chart
