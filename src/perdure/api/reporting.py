"""report: a model, a run or a grid as one file. It imports no torch."""

import os
from pathlib import Path

from perdure.api.arguments import as_path
from perdure.errors import PerdureError
from perdure.files import atomic
from perdure.store import runs
from perdure.store.store import INDEX, LOCK, Store

TAKES = "Give the folder of a model, a run or a grid, or another tool's matrix or logits."
RUN_PARTS = (runs.RUN, runs.TASKS, runs.MODEL, runs.CHECKPOINT, LOCK)
MARKERS = {INDEX: "model", runs.RUN: "run", runs.GRID: "grid"}


def report(path: str | os.PathLike[str], out: str | os.PathLike[str]) -> Path:
    """Write one self-contained HTML file on a model, a run, a grid, or another tool's matrix or logits.

    For all but a model, an `out` that ends in .csv or .tex gets the report's tables in that format.
    """
    source, place = as_path(path, "PATH"), as_path(out, "The report's path")
    with atomic.explained(f"read {source}"):
        members = _members(source)
    with atomic.explained(f"write {place}", "Choose another place."):
        target = Path(os.path.realpath(place))  # a link keeps pointing at the report
        if harmed := _harmed(target, source, [*members, *place.absolute().parents, *target.parents]):
            raise PerdureError(f"{place} would overwrite {harmed}. Choose another name for the report.")
        if os.fspath(out).endswith(("/", os.sep)) or (place.exists() and not place.is_file()):
            raise PerdureError(f"{out} is a folder or a device. Give the report a file name, such as report.html.")
        content = _on_model(source, place) if (source / INDEX).exists() else _on_runs(source, place)
        atomic.make_folder(target.parent)
        atomic.write(target, content.encode(errors="replace"))
    return place


def _members(source: Path) -> list[Path]:
    """The folders of the runs at `source`, which must be something that has a report."""
    if not source.exists():
        raise PerdureError(f"There is no model at {source}, nor a run or a file. Check the path.")
    if not source.is_dir() or (source / INDEX).exists():
        return []
    if not (found := runs.find_runs(source)) and not (source / runs.GRID).exists():
        raise PerdureError(f"{source} is not a perdure model, and holds no run. {TAKES}")
    return [run.path for run in found]


def _harmed(target: Path, source: Path, folders: list[Path]) -> str | None:
    if target.exists() and source.is_file() and target.samefile(source):
        return "the report's own input"
    if (source / INDEX).exists() and Store(source).owns(target):
        return "a part of the model"
    parts = (folder / part for folder in folders if (folder / runs.RUN).is_file() for part in RUN_PARTS)
    if any(target.is_relative_to(os.path.realpath(part)) for part in parts):
        return "a part of a run"
    # A page under such a name would make its folder look like a damaged model, run or grid.
    return f"the file that marks a {MARKERS[target.name]}" if target.name in MARKERS else None


def _on_model(model: Path, out: Path) -> str:
    from perdure.reports.model import render

    if out.suffix.lower() in (".csv", ".tex"):
        raise PerdureError(f"Only runs and grids have tables to export, and {model} is a model. End {out} in .html.")
    return render(Store(model), model.resolve().name)


def _on_runs(source: Path, out: Path) -> str:
    from perdure.api.audits import compare
    from perdure.reports.experiments.document import render

    study, grid = compare(source), source / runs.GRID
    unfinished = len(runs.read_record(grid, runs.GridRecord).runs) - len(study.runs) if grid.exists() else 0
    return render(study, source.resolve().name, out.suffix.lower(), unfinished)
