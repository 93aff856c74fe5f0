"""What every loader returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from perdure.errors import PerdureError


@dataclass(frozen=True)
class Split:
    """`images` is uint8 (N, side, side, 1 or 3), or files for a set too large for memory. `labels` is int64 (N,)."""

    images: np.ndarray | Sequence[Path | bytes]
    labels: np.ndarray


@dataclass(frozen=True)
class Dataset:
    """Labels are positions in `classes`. `groups` lists the set's own tasks, if it has any, as such positions."""

    classes: tuple[str, ...]
    train: Split
    test: Split
    groups: tuple[tuple[int, ...], ...] = ()


def joined(splits: Sequence[Split]) -> Split:
    """Splits that are held in memory, one after the other."""
    return Split(np.concatenate([np.asarray(s.images) for s in splits]), np.concatenate([s.labels for s in splits]))


def damaged(path: Path, cause: str) -> PerdureError:
    return PerdureError(f"{path} is truncated or damaged: {cause}. Delete it and get it again.")


def checked_labels(values: np.ndarray | Sequence[int], examples: int, classes: int, path: Path) -> np.ndarray:
    """The labels of a file as int64, once there is one for each example and each names a class."""
    labels = np.asarray(values)
    if not examples or labels.shape != (examples,):
        raise damaged(path, f"it has {labels.size:,} labels for {examples:,} images")
    if (wrong := np.flatnonzero(~np.isin(labels, np.arange(classes)))).size:
        raise damaged(path, f"the label of example {wrong[0] + 1:,} is none of the {classes} classes")
    return labels.astype(np.int64)
