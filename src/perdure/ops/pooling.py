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
        counts[places] += sign * part.counts
        sums[places] += sign * part.counts[:, None] * part.means.double()
    means = (sums / counts.clamp(min=1)[:, None]).float()
    scatter = empty(classes, means.shape[1], kind, means.device).scatter
    for part, places, sign in parts if len(scatter) else ():
        gaps = (part.means - means[places]) * part.counts.sqrt()[:, None]
        if kind == "per-class":
            scatter[places] += sign * (part.scatter + gaps[:, :, None] * gaps[:, None]).tril_()
        else:
            scatter += sign * (part.scatter + gaps.T @ gaps).tril_()
    return Moments(counts.float(), means, scatter)
