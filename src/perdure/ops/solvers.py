"""Classifiers in closed form, from class moments. docs/recipes.md derives each one."""

import torch
from torch import Tensor

from perdure.ops.kernels import product
from perdure.ops.moments import Moments, symmetric

RARITY = 16.0
"""The count at which half of the squared length of a class's ridge weights is taken to be noise in its mean."""


def spread(moments: Moments) -> float:
    """The scale of the pooled scatter, for shrinkage. A little of the means keeps it positive with one example each."""
    counts, means, scatter = moments
    within = scatter.diagonal(dim1=1, dim2=2).sum(0).mean()
    return max(float(within + 0.01 * counts.sum() * means.square().mean()), 1e-20)


def _factor(lower: Tensor, added: float) -> Tensor:
    """The Cholesky factor of a matrix + added I. Where rounding defeats so small an addition, a larger one is used."""
    for power in range(8):
        if (factor := _cholesky(lower, added * 10**power)) is not None:
            return factor
    raise FloatingPointError("the features are too large for their statistics to be finite")


def _cholesky(lower: Tensor, added: float, band: int = 256) -> Tensor | None:
    """A band of columns at a time, so that nearly all the work goes through `product`, the fastest kernel."""
    factor = torch.zeros_like(lower)
    for start in range(0, len(lower), band):
        end = start + band
        done = factor[start:, :start].contiguous()
        panel = lower[start:, start:end] - product(done, done[:band])
        panel.diagonal().add_(added)
        corner, failed = torch.linalg.cholesky_ex(symmetric(panel[:band]))
        if failed:
            return None
        factor[start:end, start:end] = corner
        factor[end:, start:end] = torch.linalg.solve_triangular(corner.mT, panel[band:], upper=True, left=False)
    return factor


def _solve(factor: Tensor, right: Tensor) -> Tensor:
    half = torch.linalg.solve_triangular(factor, right, upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True)


def whitener(moments: Moments, shrinkage: float) -> Tensor:
    """A matrix W for which W'W is the inverse of the pooled scatter, once that is shrunk."""
    factor = _factor(moments.scatter[0], shrinkage * spread(moments))
    return torch.linalg.solve_triangular(factor, torch.eye(len(factor), device=factor.device), upper=False)


def lda(moments: Moments, shrinkage: float) -> tuple[Tensor, Tensor]:
    """(classes, width) weights and (classes,) biases of Gaussians with one covariance and equal priors."""
    counts, means, scatter = (part.double() for part in moments)
    added = shrinkage * spread(moments)
    factor = _factor(scatter[0], added)
    # Measured from the mean of all examples, the scores stay small enough for float32.
    centre = counts @ means / counts.sum()
    freedom = (counts.sum() - len(counts)).clamp(min=1)
    weights = freedom * _solve(factor, (means - centre).T).T
    # A mean of n examples lies further from fresh ones than the true mean does, by about this much divided by n.
    noise = (torch.cholesky_inverse(factor) * symmetric(scatter[0])).sum()
    # For one or two examples that varies widely. Given more back than its own length, a class swallows the others.
    given_back = (counts * (weights * (means - centre)).sum(1)).clamp(max=noise) / (counts + 1)
    biases = (given_back - (weights * (means + centre)).sum(1)) / 2
    return weights.float(), biases.float()


def ridge(moments: Moments, shrinkage: float) -> Tensor:
    """(classes, width) weights of ridge regression on one-hot labels, as if every class had the mean count.

    With scatter S, means M and mean count n, that is (S + n M'M + g I)^-1 n M'. Woodbury's identity keeps the means,
    whose size would swamp float32, out of the large factorisation.
    """
    counts, means, scatter = moments
    solved = _solve(_factor(scatter[0], shrinkage * spread(moments)), means.T).double()
    small = means.double() @ solved
    small.diagonal().add_(1 / counts.double().mean())
    return torch.linalg.solve(small.T, solved.T).float()


def rarity_gain(counts: Tensor) -> Tensor:
    """Noise in the mean of a few examples shrinks that class's ridge scores on fresh ones. This scales them back."""
    return (1 + RARITY / counts).sqrt()


def fecam(moments: Moments, shrinkage: float) -> Tensor:
    """(classes, width, width) matrices W, where |W (x - mean)|^2 is the distance under a class's correlation matrix."""
    counts, _, scatter = moments
    variance = spread(moments) / float(counts.sum())
    identity = torch.eye(scatter.shape[-1], device=scatter.device)
    whiteners = torch.empty_like(scatter)
    for whitener, matrix, count in zip(whiteners, scatter, counts.tolist(), strict=True):
        covariance = matrix / max(count - 1, 1)
        # A class of one example has no variance of its own to shrink towards.
        added = shrinkage * max(float(covariance.diagonal().mean()), 1e-3 * variance)
        deviations = (covariance.diagonal() + added).sqrt()
        whitener[:] = torch.linalg.solve_triangular(_factor(covariance, added), identity * deviations, upper=False)
    return whiteners
