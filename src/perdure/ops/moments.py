"""Class counts, means and scatter, which add up exactly over batches in any order."""

from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from perdure.ops.kernels import product

Scatter = Literal["none", "pooled", "per-class"]


class Moments(NamedTuple):
    counts: Tensor
    """(classes,)"""
    means: Tensor
    """(classes, width)"""
    scatter: Tensor
    """Lower triangles of the sums of (x - mean)(x - mean)': one (width, width) matrix, one a class, or none."""


def empty(classes: int, width: int, scatter: Scatter, device: torch.device) -> Moments:
    matrices = {"none": 0, "pooled": 1, "per-class": classes}[scatter]
    shapes = (classes,), (classes, width), (matrices, width, width)
    return Moments(*(torch.zeros(shape, device=device) for shape in shapes))


def add_(moments: Moments, features: Tensor, labels: Tensor) -> None:
    """Add examples in place, by Chan's merge.

    Everything is summed about its own mean, so no large sums cancel, and float32 keeps about seven digits.
    """
    counts, means, scatter = moments
    classes, members, added = labels.unique(return_inverse=True, return_counts=True)
    centres = features.new_zeros(len(classes), features.shape[1]).index_add_(0, members, features) / added[:, None]
    shift, share = centres - means[classes], added / (counts[classes] + added)
    if len(scatter):
        rows = torch.cat([features - centres[members], shift * (counts[classes] * share).sqrt()[:, None]])
        if len(scatter) == 1:
            _add_gram_(scatter[0], rows)
        else:
            owners = torch.cat([labels, classes])
            for label in classes.tolist():
                _add_gram_(scatter[label], rows[owners == label])
    means[classes] += shift * share[:, None]
    counts[classes] += added


def _add_gram_(matrix: Tensor, rows: Tensor, band: int = 512) -> None:
    """The lower triangle of matrix += rows' rows."""
    columns = rows.T.contiguous()
    for start in range(0, len(columns), band):
        end = start + band
        matrix[start:end, :end] += product(columns[start:end], columns[:end]).tril_(start)


def symmetric(lower: Tensor) -> Tensor:
    return lower.tril() + lower.tril(-1).mT


def pack(matrices: Tensor) -> Tensor:
    """The lower triangles of (n, width, width) matrices, row after row, on the CPU."""
    width, entries = matrices.shape[-1], matrices.cpu().numpy()
    return torch.from_numpy(np.concatenate([entries[:, row, : row + 1] for row in range(width)], axis=1))


def unpack_(matrices: Tensor, triangles: Tensor) -> None:
    """Fill the lower triangles of the first matrices from what `pack` made."""
    filled, entries = matrices[: len(triangles)].cpu(), triangles.cpu().numpy()
    rows = filled.numpy()
    for row in range(matrices.shape[-1]):
        start = row * (row + 1) // 2
        rows[:, row, : row + 1] = entries[:, start : start + row + 1]
    matrices[: len(triangles)] = filled
