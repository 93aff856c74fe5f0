"""Freeing the space of versions that are no longer wanted."""

from collections.abc import Callable

from perdure.errors import PerdureError
from perdure.settings.spec import Spec
from perdure.store.records import Version
from perdure.store.writer import Writer


class Pruned(Spec):
    kept: list[int]
    removed: list[int]
    """The versions that lost their weights just now."""
    freed_bytes: int


def prune(writer: Writer, keep: int, rewrite: Callable[[Version], Version] | None) -> Pruned:
    """The current version and its nearest ancestors are kept first, and then the newest of the others."""
    index = writer.index
    wanted = dict.fromkeys([*(version.number for version in writer.lineage()), *sorted(index.versions, reverse=True)])
    whole = [number for number in wanted if number not in index.pruned]
    kept, removed = sorted(whole[:keep]), sorted(whole[keep:])
    # Pruning must not take away the only versions that work.
    writer.check(writer.version())
    before = writer.size()
    rewritten = [rewrite(writer.version(number)) for number in kept] if rewrite else []
    writer.let_go(removed, rewritten)
    if left := writer.unneeded():
        raise PerdureError(f"The versions were pruned, but {left[0]} could not be deleted. Prune again once it can be.")
    return Pruned(kept=kept, removed=removed, freed_bytes=max(0, before - writer.size()))
