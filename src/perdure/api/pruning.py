"""prune: free the space of old versions. It imports torch only to save what a deleted probe would take with it."""

import os
from typing import TYPE_CHECKING, Any

from perdure.api.arguments import as_count, as_model, check_flags
from perdure.store import pruning
from perdure.store.records import Version
from perdure.store.writer import changing

if TYPE_CHECKING:
    from torch.nn import Module
else:
    # Whatever reads the signature evaluates its names, and must not wait for torch.
    Module = Any


def prune(
    model: str | os.PathLike[str], *, keep: int | None = None, probe: bool = False, backbone: Module | None = None
) -> pruning.Pruned:
    """Delete the weights and stored inputs of all but `keep` versions, for good. The current one is always kept.

    By default two are kept, but none that has a class which was dropped since.
    With `probe`, the kept versions lose their probe too.
    """

    def without_probe(version: Version) -> Version:
        from perdure.engine.probeless import without_probe

        return without_probe(writer, version, backbone)

    keep = None if keep is None else as_count(keep, "--keep")
    check_flags(probe=probe)
    with changing(as_model(model)) as writer:
        return pruning.prune(writer, keep, without_probe if probe else None)
