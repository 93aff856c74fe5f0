"""Temperature scaling: one number that turns scores into honest probabilities."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

MOST_SCORES = 3_000_000
"""One number needs no more than this, which is 3,000 examples of 1,000 classes. Beyond it, examples are sampled."""


class Calibration(NamedTuple):
    temperature: float
    loss: float
    """The log loss at that temperature."""
    brier: float
    """The squared error of those probabilities. Unlike log loss it is bounded, so it ranks heads as accuracy does."""


def calibrate(scores: Tensor, labels: Tensor, doubt: float | None = None) -> Calibration:
    """The temperature with the least log loss on (examples, classes) scores.

    A share `doubt` of each target goes to the strongest wrong class. By default it is 1 / (n + 2), as in Platt's
    scaling, so that a few examples that are all right do not lead to certainty.
    """
    every = 1 + scores.numel() // MOST_SCORES
    scores, labels = scores[::every], labels[::every]
    scores = scores - scores.amax(1, keepdim=True)
    scale = -float(scores.mean())
    if not scale > 0:
        return Calibration(1.0, math.log(scores.shape[1]), 1 - 1 / scores.shape[1])
    scores = scores / scale
    doubt = 1 / (len(labels) + 2) if doubt is None else doubt
    rivals = scores.scatter(1, labels[:, None], -torch.inf).argmax(1)
    pairs, shares = torch.stack([labels, rivals], 1), scores.new_tensor([1 - doubt, doubt])
    target = float((scores.gather(1, pairs) * shares).sum(1).mean())
    # The loss is convex in the sharpness 1 / temperature, so Newton's steps, kept inside a bracket, find its minimum.
    low, high, sharpness = 1e-3, 1e5, 8.0
    for _ in range(60):
        probabilities = (scores * sharpness).softmax(1)
        expected = (probabilities * scores).sum(1, keepdim=True)
        slope = float(expected.mean()) - target
        curvature = float((probabilities * (scores - expected).square()).sum(1).mean())
        low, high = (low, sharpness) if slope > 0 else (sharpness, high)
        proposal = sharpness - slope / max(curvature, 1e-30)
        if abs(proposal - sharpness) < 1e-4 * sharpness or high < low * 1.0001:
            break
        sharpness = proposal if low < proposal < high else (low * high) ** 0.5
    loss, probabilities = (scores * sharpness).logsumexp(1).mean() - sharpness * target, (scores * sharpness).softmax(1)
    briers = 1 + probabilities.square().sum(1) - 2 * (probabilities.gather(1, pairs) * shares).sum(1)
    return Calibration(scale / sharpness, float(loss), float(briers.mean()))
