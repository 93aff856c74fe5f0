"""MATLAB files."""

from pathlib import Path

import numpy as np

from perdure.data.files import reason
from perdure.datasets.dataset import damaged


def variables(path: Path, *names: str) -> list[np.ndarray]:
    from scipy.io import loadmat

    with path.open("rb") as file:
        try:
            found = loadmat(file, variable_names=names)
        except MemoryError:
            raise
        except Exception as error:  # SciPy raises almost any type on damaged bytes.
            raise damaged(path, reason(error)) from error
    for name in names:
        if name not in found:
            raise damaged(path, f"it has no variable {name!r}")
    return [found[name] for name in names]
