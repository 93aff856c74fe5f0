"""The six distributional metrics along the current lineage, and the classes that slipped."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from perdure.auditing.verdict import METRIC_NAMES, Slip
from perdure.reports.story import Release, names_now, results_now

MEANINGS = {
    "tlr": "the true class's rank",
    "log_tlr": "rank, on a log scale",
    "reciprocal_tlr": "rank, stressing the top",
    "ctl": "confidence in the true class",
    "cm": "closeness to the top confidence",
    "nkl": "log confidence, against guessing",
}


@dataclass(frozen=True)
class Panel:
    """One metric's mean over classes. Its lines are paths from `trace`."""

    name: str
    meaning: str
    first: float | None
    now: float | None
    chance: float
    line: str
    chance_line: str


@dataclass(frozen=True)
class Warned:
    slip: Slip
    version: int
    """The version that was made when the class was named."""
    now: float | None
    line: str


def panels(lineage: Sequence[Release]) -> list[Panel]:
    verdicts, found = [release.decision.verdict for release in lineage], []
    for key, name in METRIC_NAMES.items():
        means = [verdict.metrics[key] if verdict.metrics else None for verdict in verdicts]
        chance = [verdict.chance[key] for verdict in verdicts]
        found.append(Panel(name, MEANINGS[key], means[0], means[-1], chance[-1], trace(means), trace(chance)))
    return found


def warned(lineage: Sequence[Release]) -> list[Warned]:
    """The latest warning about each current class, under its current name: the newest first, and the worst of those."""
    found: dict[str, Warned] = {}
    measured = results_now(lineage)
    for release, names in zip(reversed(lineage), reversed(names_now(lineage)), strict=True):
        for slip in release.decision.verdict.slipping:
            if (name := names.get(slip.name)) and name not in found:
                values = [each[name].metrics[slip.metric] if name in each else None for each in measured]
                now = slip.model_copy(update={"name": name, "rival": slip.rival and names.get(slip.rival, slip.rival)})
                found[name] = Warned(now, release.number, values[-1], trace(values))
    return list(found.values())


def trace(values: Sequence[float | None]) -> str:
    """An SVG path with one unit of x a version, and y from 0 for the value 1 to 100 for 0. It skips the unmeasured."""
    points = [None if value is None else f"{x} {round(100 * (1 - value), 1):g}" for x, value in enumerate(values)]
    runs = (filter(None, run) for measured, run in groupby(points, bool) if measured)
    # A line of no length still gets its round ends, so a version that stands alone shows as a dot.
    return "".join(f"M{' '.join(run)}h0" for run in runs)
