"""The class moments of several sets of examples, as those of all of them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from perdure.ops.moments import Moments, Scatter, empty


def pooled(parts: Sequence[tuple[Moments, Tensor, int]], classes: int, kind: Scatter) -> Moments:
    """Each part comes with its classes' places among all, and a sign: -1 takes out examples that two others share."""
    first = parts[0][0]
    counts = first.counts.new_zeros(classes, dtype=torch.float64)
    sums = counts.new_zeros(classes, first.means.shape[1])
    for part, places, sign in parts:
        counts.index_add_(0, places.to(counts.device), sign * part.counts.double())
        sums.index_add_(0, places.to(counts.device), sign * part.counts[:, None] * part.means.double())
    means = (sums / counts.clamp(min=1)[:, None]).float()
    scatter = empty(classes, means.shape[1], kind, means.device).scatter
    for part, places, sign in parts if len(scatter) else ():
        gaps = (part.means - means[places]) * part.counts.sqrt()[:, None]
        if kind == "per-class":
            own = sign * (part.scatter + gaps[:, :, None] * gaps[:, None]).tril_()
            scatter.index_add_(0, places.to(counts.device), own)
        else:
            scatter += sign * (part.scatter + gaps.T @ gaps).tril_()
    return Moments(counts.float(), means, scatter)


def regrouped(moments: Moments, places: Tensor, kind: Scatter) -> Moments:
    """With each class at its place. Those that share one are pooled, and those with a negative one are left out.

    A pooled scatter cannot be taken apart by class. It is scaled to the degrees of freedom that are left, so that the
    covariance which it stands for stays the same.
    """
    (counts, means, scatter), stay = moments, places >= 0
    if kind == "per-class":
        scatter = scatter[stay]
    elif (freedom := (counts - 1).clamp(min=0)).any():
        scatter = scatter * (freedom[stay].sum() / freedom.sum())
    return pooled([(Moments(counts[stay], means[stay], scatter), places[stay], 1)], int(places.max()) + 1, kind)
