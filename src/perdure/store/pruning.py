"""Freeing the space of versions that are no longer wanted."""

from collections.abc import Callable

from perdure.errors import PerdureError
from perdure.settings.spec import Spec
from perdure.store.ancestry import ancestry
from perdure.store.records import Version
from perdure.store.store import Store
from perdure.store.writer import Writer

USUAL_KEEP = 2


class Pruned(Spec):
    kept: list[int]
    removed: list[int]
    """The versions that lost their weights just now."""
    freed_bytes: int
    holding_dropped: list[int]
    """The kept versions that may still hold inputs of a class that was dropped."""


def prune(writer: Writer, keep: int | None, rewrite: Callable[[Version], Version] | None) -> Pruned:
    """The current version and its nearest ancestors are kept first, and then the newest of the others.

    Unless told how many to keep, it keeps none that has a class which was dropped since.
    """
    index, holding = writer.index, _holding_dropped(writer)
    wanted = dict.fromkeys([*(version.number for version in writer.lineage()), *sorted(index.versions, reverse=True)])
    whole = [number for number in wanted if number not in index.pruned]
    kept = sorted(whole[:keep] if keep else [number for number in whole if number not in holding][:USUAL_KEEP])
    removed = sorted({*whole} - {*kept})
    # Pruning must not take away the only versions that work.
    writer.check(writer.version())
    before = writer.size()
    rewritten = [rewrite(writer.version(number)) for number in kept] if rewrite else []
    writer.let_go(removed, rewritten)
    if left := writer.unneeded():
        raise PerdureError(f"The versions were pruned, but {left[0]} could not be deleted. Prune again once it can be.")
    freed = max(0, before - writer.size())
    return Pruned(kept=kept, removed=removed, freed_bytes=freed, holding_dropped=sorted(holding & {*kept}))


def _holding_dropped(store: Store) -> set[int]:
    current = store.version()
    dropped = {each.version.number: each.dropped for each in ancestry(store, current)}
    holding = {number for number, names in dropped.items() if names}
    gone = {name for names in dropped.values() for name in names} - {*current.classes}
    # A version that was rolled back has its parent's classes, and may have learned the same batch as its successor.
    for version in map(store.version, sorted(store.index.versions.keys() - dropped.keys())):
        if version.parent in holding or gone & {*version.classes}:
            holding.add(version.number)
    return holding
