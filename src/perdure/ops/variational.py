"""The maths of independent Gaussian weights, each stored as a mean and a log-variance."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


class Gaussians(NamedTuple):
    mean: Tensor
    log_variance: Tensor


def divergence(q: Gaussians, prior: Gaussians) -> Tensor:
    """KL(q || prior), summed over the weights. Where the two are equal, its gradient is exactly zero."""
    ratio = q.log_variance - prior.log_variance
    return (ratio.expm1() - ratio + (q.mean - prior.mean).square() * (-prior.log_variance).exp()).sum() / 2


def noisy_linear(inputs: Tensor, weights: Gaussians, noise: Tensor | float | None = None) -> Tensor:
    """A linear layer's outputs under a draw of its (outputs, inputs + 1) weights, whose last column is the bias.

    Given one input, the outputs are independent Gaussians, so they are drawn instead of the far more numerous weights
    (Kingma, Salimans and Welling, 2015). `noise` is standard normal, and by default fresh for every output.
    """
    inputs = F.pad(inputs, (0, 1), value=1.0)
    centre = F.linear(inputs, weights.mean)
    if isinstance(noise, float) and not noise:
        return centre
    deviation = F.linear(inputs.square(), weights.log_variance.exp()).sqrt()
    return centre + deviation * (torch.randn_like(centre) if noise is None else noise)


def log_mean(log_probabilities: Tensor) -> Tensor:
    """The log of the mean probability, over the first dimension."""
    return log_probabilities.logsumexp(0) - math.log(len(log_probabilities))


def mutual_information(log_probabilities: Tensor) -> Tensor:
    """For (samples, inputs, classes): the entropy of the samples' mean answer less their mean entropy, in nats."""
    gaps = log_probabilities - log_mean(log_probabilities)
    return (log_probabilities.exp() * gaps).sum(2).mean(0).clamp(min=0)
