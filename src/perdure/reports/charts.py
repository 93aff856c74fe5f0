"""Where the marks of a chart go. Each x is a percentage of the width, so charts stretch and their text does not."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from math import ceil, floor

from perdure.auditing.verdict import ClassResult
from perdure.reports.story import Release
from perdure.reports.trends import Trend

TOP, BOTTOM = 12, 192
"""The pixel rows of the accuracy chart's highest and lowest grid lines."""
MOST_TICKS = 10
MOST_NUMBERED = 10
"""The most cells in a strip that still have room for their figures on a phone."""
SHADES = (0.5, 0.7, 0.8, 0.9, 0.95)
"""The accuracies at which a cell becomes one shade lighter."""


@dataclass(frozen=True)
class Label:
    position: float
    text: str
    shade: str = ""


@dataclass(frozen=True)
class Point:
    release: Release
    x: float
    y: float
    low: float
    high: float


@dataclass(frozen=True)
class Curve:
    points: list[Point]
    links: list[tuple[Point, Point]]
    gaps: list[float]
    """Where the unmeasured versions stand."""
    grid: list[Label]
    ticks: list[Label]


@dataclass(frozen=True)
class Strip:
    """A row of the heat map, in which a version is one unit wide."""

    paths: dict[str, str]
    """One SVG path for each shade, which is far smaller than an element for each cell."""
    figures: list[Label]


def curve(releases: Sequence[Release]) -> Curve:
    """Overall accuracy by version. A line joins neighbours in the lineage, and never crosses an unmeasured one."""
    lowest = min((release.overall.low for release in releases if release.overall), default=0)
    step = next(step for step in (1, 2, 5, 10, 20) if 1 - lowest <= step / 20)
    base = min(floor(lowest * 100 / step) * step, 100 - step)

    def y(accuracy: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (accuracy * 100 - base) / (100 - base), 1)

    points, gaps = {}, []
    for position, release in enumerate(releases):
        x = _centre(position, len(releases))
        if overall := release.overall:
            points[release.number] = Point(release, x, y(overall.value), y(overall.low), y(overall.high))
        else:
            gaps.append(x)
    lineage = [release.number for release in releases if release.in_lineage]
    links = [(points[a], points[b]) for a, b in pairwise(lineage) if a in points and b in points]
    grid = [Label(y(percent / 100), f"{percent}%") for percent in range(base, 101, step)]
    return Curve(list(points.values()), links, gaps, grid, ticks(releases))


def ticks(releases: Sequence[Release]) -> list[Label]:
    """Evenly spaced version numbers, always with the last."""
    count = len(releases)
    positions = range(count - 1, -1, -ceil(count / MOST_TICKS))
    return [Label(_centre(position, count), str(releases[position].number)) for position in reversed(positions)]


def strip(trend: Trend) -> Strip:
    shades, count = [_shade(result) for result in trend.results], trend.start + len(trend.results)
    paths: dict[str, str] = defaultdict(str)
    x = trend.start
    for shade, run in groupby(shades):
        width = len(list(run))
        paths[shade] += f"M{x} 0h{width}v1H{x}z"
        x += width
    if count > MOST_NUMBERED:
        return Strip(paths, [])
    texts = [f"{result.accuracy * 100:.0f}" if result else "n/a" for result in trend.results]
    return Strip(paths, [Label(_centre(trend.start + i, count), text, shades[i]) for i, text in enumerate(texts)])


def legend() -> dict[str, str]:
    """What each shade means."""
    edges = [f"{edge:.0%}" for edge in SHADES]
    meanings = [f"under {edges[0]}", *(f"from {edge}" for edge in edges)]
    return {f"s{index}": meaning for index, meaning in enumerate(meanings)} | {"gap": "unmeasured"}


def _shade(result: ClassResult | None) -> str:
    return f"s{bisect_right(SHADES, result.accuracy)}" if result else "gap"


def _centre(position: int, count: int) -> float:
    return round(100 * (position + 0.5) / count, 2)
