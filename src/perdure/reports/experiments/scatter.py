"""Charts of points: learning against retention, and the spread of the metrics over classes."""

from collections.abc import Sequence
from itertools import pairwise
from math import cos, dist, pi, sin
from typing import NamedTuple

import numpy as np

from perdure.auditing.distribution import METRICS
from perdure.auditing.runs import Audit
from perdure.reports.experiments import series
from perdure.reports.experiments.canvas import Canvas, Key, Mark, Text, colour, percent_ticks
from perdure.reports.experiments.curves import LARGE
from perdure.reports.experiments.tables import MEASURE_NAMES

MOST_LABELLED, MOST_TASKS = 10, 60
MOST_DOTS = 40
LABEL_ROOM = 14


class Point(NamedTuple):
    learning: float
    retention: float
    key: Key
    label: str = ""
    """A point with no label is drawn small and faint."""


def of_tasks(run: Audit) -> Canvas:
    matrix = series.mean_matrix([run])
    learned, kept = matrix.diagonal(), matrix[-1] - matrix.diagonal()
    labelled = series.spaced(len(matrix), MOST_LABELLED)
    points = [
        Point(learned[task], kept[task], Key(colour(0), f"task {task + 1}"), str(task + 1) if task in labelled else "")
        for task in sorted({*labelled, *series.spaced(len(matrix), MOST_TASKS)})
    ]
    return trade_off([*points, Point(run.learning_accuracy, run.retention, Key("mean", "all tasks"), "all")])


def of_variants(variants: dict[Key, list[Audit]]) -> Canvas:
    singles, means = [], []
    for number, (key, runs) in enumerate(variants.items(), 1):
        pairs = [(run.learning_accuracy, run.retention) for run in runs]
        learning, retention = np.mean(pairs, axis=0)
        singles += [Point(*pair, key) for pair in pairs if len(runs) > 1]
        means.append(Point(learning, retention, key, str(number)))
    return trade_off(singles + means)


def trade_off(points: Sequence[Point]) -> Canvas:
    """Final accuracy is learning plus retention, so it is constant along each falling diagonal."""
    xs, ys = [point.learning for point in points], [point.retention for point in points]
    across, up = percent_ticks(min(xs), max(xs)), percent_ticks(min(ys), max(ys))
    # An accuracy has no use for a whole step beyond its range.
    left, right, bottom, top = max(min(across), -0.02), min(max(across), 1.02), max(min(up), -1.04), max(up)
    chart = Canvas("Learning against retention", (left, right), (bottom, top), LARGE)
    chart.x_axis("learning accuracy, %", {x: text for x, text in across.items() if 0 <= x <= 1})
    chart.y_axis("retention, points", {y: text for y, text in up.items() if y >= bottom}, grid=False)
    chart.marks.append(Mark("frame", f"M{chart.x(left)} {chart.y(top)}V{chart.y(bottom)}H{chart.x(right)}"))
    for final, text in percent_ticks(max(left + bottom, 0), min(right + top, 1)).items():
        start, end = max(left, final - top), min(right, final - bottom)
        if 0 <= final <= 1 and end - start > (right - left) / 10:
            chart.line("equal", (start, end), (final - start, final - end))
            x = start + (right - left) / 20
            chart.texts.append(Text(chart.x(x), chart.y(final - x) + 4, f"{text}%", "halo"))
    for x, y, key, label in points:
        title = f"{key.name}: learning {x:.1%}, retention {100 * y:+z.1f}, final {x + y:z.1%}" if label else ""
        chart.dot(key.style if label else f"{key.style} faint", x, y, 4.5 if label else 2.5, title)
    _label(chart, [point for point in points if point.label])
    return chart


def boxes(collapse: series.Collapse) -> Canvas:
    """For each metric, a box over the quartiles, a line over the whole range, and the chance level."""
    chart = Canvas("The classes at 0% accuracy", (-0.6, len(METRICS) - 0.4), (0, 1), (570, 280))
    chart.x_axis("", {index: MEASURE_NAMES[name] for index, name in enumerate(METRICS)})
    chart.y_axis("", {level: f"{level:g}" for level in (0, 0.25, 0.5, 0.75, 1)})
    for index, (name, levels) in enumerate(zip(METRICS, collapse.quartiles(), strict=True)):
        least, lower, median, upper, greatest = map(chart.y, levels)
        left, middle, right = (chart.x(index + shift) for shift in (-0.25, 0, 0.25))
        chart.marks.append(Mark("box", f"M{middle} {least}V{lower}M{middle} {upper}V{greatest}"))
        chart.marks.append(Mark("box", f"M{left} {lower}H{right}V{upper}H{left}z"))
        chart.marks.append(Mark("line mean", f"M{left} {median}H{right}"))
        chart.line("chance", (index - 0.42, index + 0.42), [collapse.chance[name]] * 2)
        if (count := len(collapse.values)) <= MOST_DOTS:
            edges = pairwise(np.linspace(-0.2, 0.2, count + 1))
            for value, (low, high) in zip(collapse.values[:, index], edges, strict=True):
                chart.dot(f"{colour(0)} faint", index + (low + high) / 2, value, 2)
    return chart


def _label(chart: Canvas, points: Sequence[Point]) -> None:
    """Methods often land on one spot, so each label takes the nearest free place, with a line back to its point."""
    places = [(chart.x(point.learning), chart.y(point.retention)) for point in points]
    taken = [*places, *((text.x, text.y - 4) for text in chart.texts)]
    for point, (x, y) in zip(points, places, strict=True):
        around = [
            (round(x + reach * cos(turn * pi / 6), 1), round(y - reach * sin(turn * pi / 6), 1))
            for reach in range(LABEL_ROOM + 1, 6 * LABEL_ROOM, LABEL_ROOM)
            for turn in range(1, 13)
        ]
        inside = [(a, b) for a, b in around if chart.x(chart.xs[0]) < a < chart.width - 8 and b > 8]
        inside = [(a, b) for a, b in inside if b < chart.y(chart.ys[0])]
        a, b = next((spot for spot in inside if all(dist(spot, other) >= LABEL_ROOM for other in taken)), inside[0])
        taken.append((a, b))
        chart.marks.append(Mark("leader", f"M{x} {y} {a} {b}"))
        chart.texts.append(Text(a, round(b + 4, 1), point.label, "halo dark"))
