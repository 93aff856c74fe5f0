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
    """Sums of (x - mean)(x - mean)': (1, width, width) if pooled, one matrix a class, or no matrix."""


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
    """matrix += rows' rows, computing little more than one triangle."""
    columns = rows.T.contiguous()
    for start in range(0, len(columns), band):
        end = start + band
        block = product(columns[start:end], columns[:end])
        matrix[start:end, :end] += block
        matrix[:start, start:end] += block[:, :start].T


def pack(matrices: Tensor) -> Tensor:
    """Symmetric (n, width, width) matrices as their (n, width (width + 1) / 2) lower triangles, on the CPU."""
    width = matrices.shape[-1]
    lower = np.broadcast_to(np.tri(width, dtype=bool), matrices.shape)
    return torch.from_numpy(matrices.cpu().numpy()[lower]).view(len(matrices), width * (width + 1) // 2)


def unpack_(matrices: Tensor, triangles: Tensor) -> None:
    """Fill the first matrices from the triangles that `pack` made."""
    if not len(triangles):
        return
    lower = np.tri(matrices.shape[-1], dtype=bool)
    full = np.empty(lower.shape, np.float32)
    for matrix, triangle in zip(matrices, triangles.cpu().numpy(), strict=False):
        full[lower] = full.T[lower] = triangle
        matrix.copy_(torch.from_numpy(full))
