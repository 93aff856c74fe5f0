"""Each class's accuracy along the current lineage."""

from collections.abc import Sequence
from dataclasses import dataclass

from perdure.auditing.verdict import ClassResult
from perdure.reports.story import Release, names_now, results_now


@dataclass(frozen=True)
class Trend:
    name: str
    start: int
    """The position in the lineage of the first version that has the class."""
    results: list[ClassResult | None]
    """From that version to the current one. None is unmeasured."""
    best: ClassResult | None
    """The best result before the current version, and the latest of equals."""
    best_version: int | None
    unjudged: bool

    @property
    def now(self) -> ClassResult | None:
        return self.results[-1]

    @property
    def change(self) -> float | None:
        return self.now.accuracy - self.best.accuracy if self.now and self.best else None

    @property
    def fell(self) -> bool:
        return (self.change or 0) < 0


def trends(lineage: Sequence[Release]) -> list[Trend]:
    """The current classes: those that fell most, then the least accurate, then the unmeasured."""
    starts: dict[str, int] = {}
    for position, names in enumerate(names_now(lineage)):
        starts = dict.fromkeys(names.values(), position) | starts
    measured, unjudged = results_now(lineage), set(lineage[-1].decision.verdict.unjudged)
    found = []
    for name in lineage[-1].classes:
        start = starts[name]
        results = [each.get(name) for each in measured[start:]]
        earlier = [(result.accuracy, position) for position, result in enumerate(results[:-1]) if result]
        best, version = None, None
        if earlier:
            _, position = max(earlier)
            best, version = results[position], lineage[start + position].number
        found.append(Trend(name, start, results, best, version, name in unjudged))
    return sorted(found, key=_worst_first)


def _worst_first(trend: Trend) -> tuple[bool, float, float]:
    # Rounding lets equal falls tie, so that the less accurate class leads.
    return trend.now is None, round(min(trend.change or 0, 0), 9), trend.now.accuracy if trend.now else 0
