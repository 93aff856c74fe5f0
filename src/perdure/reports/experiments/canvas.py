"""A chart as paths, dots and texts in the coordinates of its SVG, which one template draws."""

from collections.abc import Iterable
from itertools import groupby
from math import ceil, floor, isnan
from typing import NamedTuple

LEFT, TOP, RIGHT, BOTTOM = 50, 10, 12, 38
"""The margins around the plotted area."""
COLOURS, DASHES = 10, 3


class Mark(NamedTuple):
    style: str
    path: str


class Text(NamedTuple):
    x: float
    y: float
    text: str
    style: str = ""


class Dot(NamedTuple):
    x: float
    y: float
    radius: float
    style: str
    title: str


class Key(NamedTuple):
    """An entry of a legend."""

    style: str
    name: str


class Canvas:
    def __init__(
        self, title: str, xs: tuple[float, float], ys: tuple[float, float], size: tuple[int, int] = (340, 210)
    ) -> None:
        """`xs` are the values at the left and right edges, and `ys` those at the bottom and top."""
        self.title, self.xs, self.ys = title, xs, ys
        self.width, self.height = size
        self.marks: list[Mark] = []
        self.texts: list[Text] = []
        self.dots: list[Dot] = []

    def x(self, value: float) -> float:
        share = (value - self.xs[0]) / (self.xs[1] - self.xs[0])
        return round(float(LEFT + share * (self.width - LEFT - RIGHT)), 1)

    def y(self, value: float) -> float:
        share = (value - self.ys[1]) / (self.ys[0] - self.ys[1])
        return round(float(TOP + share * (self.height - TOP - BOTTOM)), 1)

    def line(self, style: str, xs: Iterable[float], ys: Iterable[float]) -> None:
        """A NaN breaks the line, and a point with no neighbour becomes a dot."""
        path = ""
        for missing, stretch in groupby(zip(xs, ys, strict=True), lambda point: isnan(point[1])):
            points = [] if missing else [(self.x(x), self.y(y)) for x, y in stretch]
            if len(points) == 1:
                self.dots.append(Dot(*points[0], 3, style, ""))
            elif points:
                # The inner points of a level stretch add only bytes.
                inner = zip(points, points[1:], points[2:], strict=False)
                kept = [points[0], *(b for a, b, c in inner if not a[1] == b[1] == c[1]), points[-1]]
                path += "M" + " ".join(f"{x:g} {y:g}" for x, y in kept)
        if path:
            self.marks.append(Mark(f"line {style}", path))

    def dot(self, style: str, x: float, y: float, radius: float, title: str = "") -> None:
        self.dots.append(Dot(self.x(x), self.y(y), radius, style, title))

    def verticals(self, style: str, xs: Iterable[float]) -> None:
        if path := "".join(f"M{self.x(x):g} {TOP}V{self.height - BOTTOM}" for x in xs):
            self.marks.append(Mark(style, path))

    def x_axis(self, name: str, ticks: dict[float, str]) -> None:
        self.texts += [Text(self.x(value), self.height - BOTTOM + 16, text) for value, text in ticks.items()]
        self.texts.append(Text(self.x(sum(self.xs) / 2), self.height - 4, name))

    def y_axis(self, name: str, ticks: dict[float, str], grid: bool = True) -> None:
        self.texts += [Text(LEFT - 6, round(self.y(value) + 4, 1), text, "level") for value, text in ticks.items()]
        if name:
            self.texts.append(Text(-self.y(sum(self.ys) / 2), 11, name, "upright"))
        if grid:
            self.marks.append(Mark("grid", "".join(f"M{LEFT} {self.y(y):g}H{self.width - RIGHT}" for y in ticks)))


def colour(index: int) -> str:
    """The style of the index-th series. Once the colours run out, they return with dashes."""
    return f"c{index % COLOURS} d{index // COLOURS % DASHES}"


def task_ticks(tasks: int, shift: float = 0) -> dict[float, str]:
    """Tasks are numbered from 1, and task n stands at n + shift."""
    steps = (step * 10**power for power in range(9) for step in (1, 2, 5))
    step = next(step for step in steps if tasks <= step * (12 if tasks < 100 else 6))
    return {number + shift: str(number) for number in range(step, tasks + 1, step)}


def percent_ticks(low: float, high: float) -> dict[float, str]:
    """Round percentages, the first below `low` and the last above `high`, so that no point lies on an edge."""
    step = next((step for step in (1, 2, 5, 10, 20) if high - low <= step * 0.06), 25)
    first, last = floor(100 * low / step - 0.2), ceil(100 * high / step + 0.2)
    return {index * step / 100: str(index * step) for index in range(first, last + 1)}
