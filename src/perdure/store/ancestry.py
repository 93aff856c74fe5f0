"""Earlier versions, read in terms of a later one's classes. A stored file knows a class only by its position."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from perdure.store.marks import UNKNOWN, Marks, moved
from perdure.store.records import Version
from perdure.store.store import Store


class Ancestor(NamedTuple):
    version: Version
    places: np.ndarray
    """Of its classes, among the later version's. Merged ones share a place, and a dropped one has UNKNOWN."""

    @property
    def dropped(self) -> list[str]:
        return [self.version.classes[place] for place in np.flatnonzero(self.places == UNKNOWN)]


def ancestry(store: Store, version: Version) -> Iterator[Ancestor]:
    """The version, its parent, and so on back to the first."""
    places = np.arange(len(version.classes))
    for each in store.lineage(version.number):
        yield Ancestor(each, places[: len(each.classes)])
        if each.places is not None:
            places = moved(np.array(each.places), places)


def learned(store: Store, version: Version) -> Marks:
    """The examples that the version has learned, of the classes that it still has."""
    return Marks.joined(Marks.load(store.read(x.files.ledger)).moved(places) for x, places in ancestry(store, version))


def tasks(store: Store, version: Version) -> list[tuple[int, ...]]:
    """The positions of the classes in each task that led to the version, oldest first. A task may have lost all."""
    return [
        tuple(sorted({*places[list(task)].tolist()} - {UNKNOWN}))
        for each, places in reversed(list(ancestry(store, version)))
        for task in each.tasks
    ]


def former_places(store: Store, version: Version) -> dict[str, int]:
    """For each name that a class has ever had, the position of its latest bearer."""
    oldest_first = reversed(list(ancestry(store, version)))
    return {name: at for each, places in oldest_first for name, at in zip(each.classes, places.tolist(), strict=True)}
