"""What happened to a model, as a report tells it. Only what is copied into these records can reach a page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from pathlib import PureWindowsPath

from perdure.auditing.intervals import Estimate
from perdure.auditing.verdict import ClassResult
from perdure.store.records import Decision, Version
from perdure.store.store import Store


@dataclass(frozen=True)
class Release:
    """A version, and the decision that made it."""

    number: int
    parent: int | None
    classes: tuple[str, ...]
    examples: int
    method: str
    backbone: str
    forced: bool
    in_lineage: bool
    decision: Decision

    @property
    def overall(self) -> Estimate | None:
        return self.decision.verdict.summary.overall


@dataclass(frozen=True)
class Entry:
    """An update, a refusal or a rollback."""

    action: str
    time: datetime
    before: int | None
    version: int
    decision: Decision | None
    release: Release | None
    """The version that it made, if any."""

    @property
    def fell(self) -> list[tuple[str, ClassResult]]:
        return self.decision.verdict.fell if self.decision else []


@dataclass(frozen=True)
class Story:
    """Every list is oldest first."""

    entries: list[Entry]

    @property
    def releases(self) -> list[Release]:
        return [entry.release for entry in self.entries if entry.release]

    @property
    def lineage(self) -> list[Release]:
        return [release for release in self.releases if release.in_lineage]

    @property
    def current(self) -> Release:
        return self.lineage[-1]


def names_now(lineage: Sequence[Release]) -> list[dict[str, str]]:
    """For each release, what the last one calls its classes. Those that were dropped or merged away are left out."""
    found = [{name: name for name in lineage[-1].classes}]
    for child, parent in pairwise(reversed(lineage)):
        later = {name: child.decision.renamed.get(name, name) for name in parent.classes}
        found.append({name: found[-1][then] for name, then in later.items() if then in found[-1]})
    return found[::-1]


def results_now(lineage: Sequence[Release]) -> list[dict[str, ClassResult]]:
    """Each release's figures by class, under those names."""
    return [
        {names[name]: result for name, result in release.decision.verdict.per_class.items() if name in names}
        for release, names in zip(lineage, names_now(lineage), strict=True)
    ]


def read_story(store: Store) -> Story:
    return Story(list(_entries(store)))


def _entries(store: Store) -> Iterator[Entry]:
    lineage = {version.number: version for version in store.lineage()}
    for event in store.index.events:
        decision, release = store.decision(event.decision) if event.decision else None, None
        if decision and event.action != "refused":
            version = lineage.get(event.version) or store.version(event.version)
            release = _release(version, decision, version.number in lineage)
        yield Entry(event.action, event.time, event.before, event.version, decision, release)


def _release(version: Version, decision: Decision, in_lineage: bool) -> Release:
    return Release(
        number=version.number,
        parent=version.parent,
        classes=version.classes,
        examples=sum(version.examples),
        method=last_component(version.recipe.get("method")),
        backbone=last_component(version.recipe.get("backbone")),
        forced=version.forced,
        in_lineage=in_lineage,
        decision=decision,
    )


def last_component(name: object) -> str:
    """A hub id loses its owner too, because `owner/model` cannot be told from a relative folder."""
    # The model may come from another system, and a Windows path splits at either kind of slash.
    return PureWindowsPath(str(name or "").removeprefix("local-dir:")).name or "unnamed"
