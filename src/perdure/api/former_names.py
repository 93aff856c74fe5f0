"""Data that still uses a name from before a rename or a merge."""

from collections.abc import Iterable
from contextlib import suppress

from perdure import progress
from perdure.errors import PerdureError
from perdure.store import ancestry
from perdure.store.marks import UNKNOWN
from perdure.store.records import Version
from perdure.store.store import Store

MOST_NAMED = 8


def note_former_names(store: Store, version: Version, labels: Iterable[str], fate: str) -> None:
    """They are not translated, since a name may have been given up for being wrong."""
    if not (lacking := sorted({*labels} - {*version.classes})):
        return
    with suppress(PerdureError):  # a damaged ancestor is no reason to stop
        places = ancestry.former_places(store, version)
        moves = [f"{x!r} is now {version.classes[places[x]]!r}" for x in lacking if places.get(x, UNKNOWN) != UNKNOWN]
        more = f", and {len(moves) - MOST_NAMED} more" if len(moves) > MOST_NAMED else ""
        if moves:
            progress.note(f"After a rename or a merge, {', '.join(moves[:MOST_NAMED])}{more}. {fate}")
