"""Merging two models' weights. Each is a mapping from names to tensors, and `old` may have fewer rows than `new`."""

from collections.abc import Mapping

import torch
from torch import Tensor

Weights = Mapping[str, Tensor]


def fitted(old: Weights, name: str, like: Tensor, fill: Tensor | None = None) -> Tensor:
    """The old tensor with the rows of `like`. Those that it lacks come from `fill`, or are zero."""
    fill = torch.zeros_like(like) if fill is None else fill
    if name not in old:
        return fill
    return old[name] if old[name].shape == like.shape else torch.cat([old[name], fill[len(old[name]) :]])[: len(like)]


def between(old: Weights, new: Weights, share: float | Weights) -> dict[str, Tensor]:
    """old + share * (new - old), exact at both ends and wherever the two agree. Rows that only `new` has are kept."""
    merged = {}
    for name, tensor in new.items():
        start = fitted(old, name, tensor, tensor)
        merged[name] = start.lerp(tensor, share[name]) if isinstance(share, Mapping) else start.lerp(tensor, share)
    return merged


def curvature(precision: Weights, old: Weights, new: Weights) -> float:
    """The sum of precision * (new - old)^2 over the names in `new`, in float64."""
    total = 0.0
    for name, tensor in new.items():
        step = (tensor - fitted(old, name, tensor, tensor)).double()
        total += float((fitted(precision, name, tensor) * step.square()).sum())
    return total


def weighted_share(old: Tensor, new: Tensor, share: float) -> Tensor:
    """For each weight, the new model's share once both are also weighted by their Fisher values.

    Where neither has any, it is `share` itself.
    """
    ours = share * new.double()
    return (ours / (ours + (1 - share) * old.double())).nan_to_num(share).float()
