"""audit and compare: the figures of continual-learning runs. Neither imports torch."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from perdure import progress
from perdure.api.arguments import as_path
from perdure.auditing.matrix import figures
from perdure.auditing.runs import Audit, audit_logits
from perdure.auditing.study import Study, study
from perdure.data.matrices import as_matrix, load_numpy, read_matrix
from perdure.data.saved_logits import as_logits
from perdure.errors import PerdureError
from perdure.files.atomic import explained
from perdure.store.runs import GRID, RUN, GridRecord, RunFolder, find_runs, read_record

TAKES = "Give the folder of a run or a grid, a matrix as .npy, .csv or .json, or logits as .npz."


def audit(results: Any) -> Audit:
    """Audit one run: its folder, or another tool's accuracy matrix or logits, in a file or in memory."""
    if not isinstance(results, str | os.PathLike):
        return _in_memory(results, "The input")
    path = as_path(results, "PATH")
    if (path / RUN).exists():
        found = RunFolder(path).audit()
    elif path.is_dir():
        raise PerdureError(f"{path} holds no {RUN}. For a folder of several runs, use perdure.compare.")
    else:
        with explained(f"read {path}", TAKES):
            path.open("rb").close()
            is_logits = path.suffix.lower() == ".npz"
            found = _in_memory(load_numpy(path), str(path)) if is_logits else Audit(**dict(figures(read_matrix(path))))
    return found.model_copy(update={"path": str(path)})


def compare(*paths: str | os.PathLike[str]) -> Study:
    """Audit runs, grids and files together, and compare each variant with the first, paired by seed and order."""
    if not paths:
        raise PerdureError(f"There is nothing to compare. {TAKES}")
    found = study([audit(each) for path in paths for each in _members(as_path(path, "PATH"))])
    if (count := len({variant.protocol for variant in found.variants})) > 1:
        progress.note(f"The runs have {count} protocols. Only those with the same one are compared.")
    return found


def _in_memory(results: Any, where: str) -> Audit:
    if isinstance(results, Mapping):
        return audit_logits(as_logits(results, where))
    return Audit(**dict(figures(as_matrix(results, where))))


def _members(path: Path) -> Iterable[Path]:
    if not path.is_dir():
        return [path]
    if not (runs := find_runs(path)):
        raise PerdureError(f"{path} holds no finished run. {TAKES}")
    if (path / GRID).exists() and (waiting := len(read_record(path / GRID, GridRecord).runs) - len(runs)):
        progress.note(f"Left out {waiting:,} runs of {path} that have not finished.")
    return [run.path for run in runs]
