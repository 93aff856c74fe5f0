"""The ball around a model's weights. Several tensors count as one long vector."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor


def length(tensors: Iterable[Tensor]) -> float:
    """The Euclidean norm of all the tensors joined."""
    return float(torch.nn.utils.get_total_norm(list(tensors)))


def distance(weights: Sequence[Tensor], centre: Sequence[Tensor]) -> float:
    return length(torch.dist(weight, middle) for weight, middle in zip(weights, centre, strict=True))


def pull(weights: Sequence[Tensor], centre: Sequence[Tensor], radius: float) -> bool:
    """Move the weights, in place, to the nearest point of the ball. False if they were in it already."""
    if (reach := distance(weights, centre)) <= radius:
        return False
    for weight, middle in zip(weights, centre, strict=True):
        weight.lerp_(middle, 1 - radius / reach)
    return True
