"""A few points that stand for many."""

import torch
from torch import Tensor

ROUNDS = 10


def k_centres(points: Tensor, count: int) -> Tensor:
    """Up to `count` different rows: the first, then each time the one that is farthest from all those picked."""
    gaps, picks = points.new_full((len(points),), torch.inf), []
    for _ in range(min(count, len(points))):
        picks.append(pick := int(gaps.argmax()))
        gaps = gaps.minimum((points - points[pick]).norm(dim=1))
        gaps[pick] = -1
    return torch.tensor(picks, dtype=torch.long)


def k_means(points: Tensor, centres: Tensor, rounds: int, weights: Tensor | None = None) -> Tensor:
    """Each point's group, from these first centres. A centre that is left with no point goes."""
    weights = torch.ones_like(points[:, :1]) if weights is None else weights[:, None]
    for _ in range(rounds):
        groups, owners = torch.cdist(points, centres).argmin(1).unique(return_inverse=True)
        sums, totals = (
            x.new_zeros(len(groups), x.shape[1]).index_add_(0, owners, x) for x in (weights * points, weights)
        )
        centres = sums / totals
    return owners


def clusters(points: Tensor, count: int) -> list[Tensor]:
    """The points in up to `count` groups, by k-means from a random start."""
    owners = k_means(points, points[torch.randperm(len(points))[:count]], ROUNDS)
    return [points[owners == group] for group in owners.unique()]


def converged_means(points: Tensor, count: int) -> Tensor:
    """`count` centres by scikit-learn's k-means, which seeds them apart and runs until they settle.

    With too few distinct points, they repeat.
    """
    if len(distinct := points.unique(dim=0)) > count:
        from sklearn import cluster

        seed = int(torch.randint(2**31, ()))
        distinct = torch.from_numpy(cluster.k_means(points.double().numpy(), count, n_init=1, random_state=seed)[0])
    return distinct[torch.arange(count) % len(distinct)].float()
