"""A few points that stand for many."""

import torch
from torch import Tensor


def k_centres(points: Tensor, count: int) -> Tensor:
    """Up to `count` different rows: the first, then each time the one that is farthest from all those picked."""
    gaps, picks = points.new_full((len(points),), torch.inf), []
    for _ in range(min(count, len(points))):
        picks.append(pick := int(gaps.argmax()))
        gaps = gaps.minimum((points - points[pick]).norm(dim=1))
        gaps[pick] = -1
    return torch.tensor(picks, dtype=torch.long)


def clusters(points: Tensor, count: int, rounds: int = 10) -> list[Tensor]:
    """The points in up to `count` groups, by k-means from a random start."""
    centres = points[torch.randperm(len(points))[:count]]
    for _ in range(rounds):
        _, owners, sizes = torch.cdist(points, centres).argmin(1).unique(return_inverse=True, return_counts=True)
        centres = torch.zeros_like(centres[: len(sizes)]).index_add_(0, owners, points) / sizes[:, None]
    return [points[owners == group] for group in range(len(centres))]
