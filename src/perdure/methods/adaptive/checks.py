"""What `auto` takes for evidence when it chooses."""

import torch
from torch import Tensor

from perdure.core.net import ENOUGH_EXAMPLES
from perdure.core.task import Examples
from perdure.nets.vision import Vit

TRIFLE = 0.01
"""One log loss is clearly above another if it is by this much, and some standard errors more."""
RELUCTANT, WARY = 3.0, 1.0
"""So many to give up the focus or the first training, whose gains easy examples hide; and to undo a later training."""
EASY = 0.2
"""Under this log loss, held-out examples are often retakes of training photos, which favour the pretrained block."""
PLAIN = 0.3
"""Corners are plain if their tokens vary between images by less than this share of what the central ones do."""
FEWEST_LOOKED_AT, MOST_LOOKED_AT = 8, 64


def plain_corners(vit: Vit, examples: Examples) -> bool:
    """Cut-outs, scans and drawings have no scene for a focus to leave out. The inputs are the last block's tokens."""
    if len(examples) < FEWEST_LOOKED_AT:
        return False
    tokens = examples.inputs[torch.randperm(len(examples))[:MOST_LOOKED_AT]][:, len(vit.prefix) :]
    side = vit.pixels.size // vit.patch
    variances = vit.standardised(tokens.float()).var(0).mean(1).view(side, side)
    middle = slice(side // 3, side - side // 3)
    return bool(variances[[0, 0, -1, -1], [0, -1, 0, -1]].mean() < PLAIN * variances[middle, middle].mean())


def clearly_above(losses: Tensor, others: Tensor, errors: float) -> bool:
    gaps = losses - others
    return len(gaps) >= ENOUGH_EXAMPLES and bool(gaps.mean() - errors * gaps.std() / len(gaps) ** 0.5 > TRIFLE)


def figures(chosen: Tensor, other: Tensor, otherwise: str) -> str:
    if len(chosen) < ENOUGH_EXAMPLES:
        return ", without a check, since too little was held out"
    excuse = ", which is not clearly better" if other.mean() < chosen.mean() else ""
    return f" (held-out log loss: {chosen.mean():.3f}, and {other.mean():.3f} {otherwise}{excuse})"
