"""Examples whose mean follows that of their class."""

import torch
from torch import Tensor
from torch.nn import functional as F


def herd(features: Tensor, count: int) -> Tensor:
    """Up to `count` rows of (examples, width) features, in the order picked, so that every prefix is a herd too."""
    unit = F.normalize(features)
    mean = unit.mean(0)
    # The f that minimises |j mean - picked - f| maximises f . (j mean - picked) - |f|^2 / 2.
    wanted, handicap, picks = torch.zeros_like(mean), unit.square().sum(1) / 2, []
    for _ in range(min(count, len(unit))):
        wanted += mean
        picks.append(pick := int((unit @ wanted - handicap).argmax()))
        wanted -= unit[pick]
        handicap[pick] = torch.inf
    return torch.tensor(picks, dtype=torch.long)
