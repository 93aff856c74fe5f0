"""audit: the figures of a continual-learning run. It does not import torch."""

import os
from collections.abc import Mapping
from typing import Any

from perdure.api.arguments import as_path
from perdure.auditing.logits import by_label_space, standings
from perdure.auditing.matrix import figures
from perdure.auditing.runs import Audit
from perdure.data.matrices import as_matrix, load_numpy, read_matrix
from perdure.data.saved_logits import as_logits
from perdure.files.atomic import explained


def audit(results: Any) -> Audit:
    """Audit an accuracy matrix, or logits with labels. `results` is a file, rows of accuracies, or arrays by name."""
    where = "The input"
    if isinstance(results, str | os.PathLike):
        path = as_path(results, "PATH")
        where = str(path)
        with explained(f"read {path}", "Give a matrix as .npy, .csv or .json, or logits as .npz."):
            path.open("rb").close()
            if path.suffix.lower() != ".npz":
                return Audit(**dict(figures(read_matrix(path))))
            results = load_numpy(path)
    if not isinstance(results, Mapping):
        return Audit(**dict(figures(as_matrix(results, where))))
    run = as_logits(results, where)
    spaces = by_label_space(run)
    return Audit(**dict(spaces["seen"]), label_spaces=spaces, standings=standings(run))
