"""Files that a verb writes for the user, which must never land on what it reads."""

import os
from collections.abc import Sequence
from pathlib import Path

from perdure.api.arguments import as_path
from perdure.errors import PerdureError
from perdure.files import atomic
from perdure.store import runs
from perdure.store.store import INDEX, LOCK, Store

RUN_PARTS = (runs.RUN, runs.TASKS, runs.MODEL, runs.CHECKPOINT, LOCK)
MARKERS = {INDEX: "model", runs.RUN: "run", runs.GRID: "grid"}


def writable(out: str | os.PathLike[str], source: Path, what: str, example: str, members: Sequence[Path] = ()) -> Path:
    """`source` is the model, folder or file that it is made from, and `members` are the runs in that."""
    place = as_path(out, f"{what.capitalize()}'s path")
    with atomic.explained(f"write {place}", "Choose another place."):
        target = Path(os.path.realpath(place))
        if harmed := _harmed(target, source, [*members, *place.absolute().parents, *target.parents], what):
            raise PerdureError(f"{place} would overwrite {harmed}. Choose another name for {what}.")
        if os.fspath(out).endswith(("/", os.sep)) or (place.exists() and not place.is_file()):
            raise PerdureError(f"{out} is a folder or a device. Give {what} a file name, such as {example}.")
    return place


def write(place: Path, content: bytes) -> None:
    with atomic.explained(f"write {place}", "Choose another place."):
        target = Path(os.path.realpath(place))  # a link keeps pointing at the file
        atomic.make_folder(target.parent)
        atomic.write(target, content)


def _harmed(target: Path, source: Path, folders: list[Path], what: str) -> str | None:
    if target.exists() and source.is_file() and target.samefile(source):
        return f"{what}'s own input"
    if (source / INDEX).exists() and Store(source).owns(target):
        return "a part of the model"
    parts = (folder / part for folder in folders if (folder / runs.RUN).is_file() for part in RUN_PARTS)
    if any(target.is_relative_to(os.path.realpath(part)) for part in parts):
        return "a part of a run"
    # A file under such a name would make its folder look like a damaged model, run or grid.
    return f"the file that marks a {MARKERS[target.name]}" if target.name in MARKERS else None
