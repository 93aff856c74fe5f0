"""report: a model, a run or a grid as one file. It imports no torch."""

import os
from pathlib import Path

from perdure.api.arguments import as_path
from perdure.api.outputs import writable, write
from perdure.errors import PerdureError
from perdure.files import atomic
from perdure.store import runs
from perdure.store.store import INDEX, Store

TAKES = "Give the folder of a model, a run or a grid, or another tool's matrix or logits."


def report(path: str | os.PathLike[str], out: str | os.PathLike[str]) -> Path:
    """Write one self-contained HTML file on a model, a run, a grid, or another tool's matrix or logits.

    For all but a model, an `out` that ends in .csv or .tex gets the report's tables in that format.
    """
    source, place = as_path(path, "PATH"), as_path(out, "The report's path")
    with atomic.explained(f"read {source}"):
        members = _members(source)
    writable(out, source, "the report", "report.html", members)
    with atomic.explained(f"read {source}"):
        content = _on_model(source, place) if (source / INDEX).exists() else _on_runs(source, place)
    write(place, content.encode(errors="replace"))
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


def _on_model(model: Path, out: Path) -> str:
    from perdure.reports.model import render

    if out.suffix.lower() in (".csv", ".tex"):
        raise PerdureError(f"Only runs and grids have tables to export, and {model} is a model. End {out} in .html.")
    return Store(model).steadily(lambda store: render(store, model.resolve().name))


def _on_runs(source: Path, out: Path) -> str:
    from perdure.api.audits import compare
    from perdure.reports.experiments.document import render

    study, grid = compare(source), source / runs.GRID
    unfinished = len(runs.read_record(grid, runs.GridRecord).runs) - len(study.runs) if grid.exists() else 0
    return render(study, source.resolve().name, out.suffix.lower(), unfinished)
