"""How unlike the known classes an input is. docs/unknown.md gives the formulas."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from perdure.ops import solvers
from perdure.ops.kernels import product
from perdure.ops.moments import Moments

MOST_WIDTH = 1024
SHRINKAGE = 0.05


def polar(features: Tensor, width: int) -> Tensor:
    """Each row's direction, then the log of its length. Rows wider than `width` are first summed in pieces of that."""
    width = min(width, MOST_WIDTH)
    folded = F.pad(features, (0, -features.shape[1] % width)).unflatten(1, (-1, width)).sum(1).double()
    lengths = folded.norm(dim=1, keepdim=True).clamp(min=1e-6)
    return torch.cat([folded / lengths, lengths.log()], 1).float()


class Distances:
    """log(1 + the squared Mahalanobis distance to the nearest class mean), under the pooled covariance."""

    def __init__(self, moments: Moments) -> None:
        self.counts, present = moments.counts, moments.counts > 0
        self.centre = moments.means[present].mean(0)
        # The log of the length may be far from zero, which must not count towards the shrinkage.
        self.whitener = solvers.whitener(moments._replace(means=moments.means[:, :-1]), SHRINKAGE)
        self.means = product(moments.means - self.centre, self.whitener)
        self.squares = self.means.square().sum(1).masked_fill(~present, torch.inf)
        self.freedom = max(float(self.counts.sum() - present.sum()), 1.0)

    def __call__(self, points: Tensor, members_of: Tensor | None = None) -> Tensor:
        """For points that are in the moments, give their classes, and each is measured as if it had been left out."""
        x = product(points - self.centre, self.whitener)
        squares = x.square().sum(1, keepdim=True) - 2 * product(x, self.means) + self.squares
        if members_of is not None:
            # Leaving a point out moves its class's mean, and takes c r r' from the scatter (Sherman and Morrison).
            own, count, residuals = members_of[:, None], self.counts[members_of, None], x - self.means[members_of]
            c, leverage = count / (count - 1), residuals.square().sum(1, keepdim=True)
            along = ((x * residuals).sum(1, keepdim=True) - product(residuals, self.means)).scatter(
                1, own, c * leverage
            )
            squares = squares.scatter(1, own, c**2 * leverage) + c * along.square() / (1 - c * leverage).clamp(min=1e-6)
        return (self.freedom * squares.amin(1).relu()).log1p()


def odds_against(logits: Tensor) -> Tensor:
    """The log odds that the best class is wrong, which still rank inputs whose confidence has rounded to 1."""
    best, place = logits.max(1, keepdim=True)
    return logits.scatter(1, place, -torch.inf).logsumexp(1) - best[:, 0]


def distance_weight(classes: int) -> float:
    """Beside 1 for the odds, which say more the more rivals there are."""
    return max(3 / math.sqrt(classes), 0.3)


def threshold(scores: Tensor, rate: float) -> float:
    """What a further score like these exceeds at this rate, at most: the conformal quantile.

    Where there are too few for so low a rate, it goes on past the greatest as if the tail were exponential.
    """
    rank = math.ceil((len(scores) + 1) * (1 - rate) - 1e-9)
    if rank <= len(scores):
        return float(scores.kthvalue(rank).values)
    return float(scores.max() - scores.std() * math.log(rate * (len(scores) + 1)))
