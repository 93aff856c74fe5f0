"""A few points that stand for many: herded examples, and k-means centres."""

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


def centres(features: Tensor, count: int) -> Tensor:
    """`count` k-means centres of (examples, width) features. With too few distinct examples, they repeat."""
    if len(distinct := features.unique(dim=0)) > count:
        from sklearn.cluster import k_means

        found = k_means(features.double().numpy(), count, n_init=1, random_state=int(torch.randint(2**31, ())))[0]
        distinct = torch.from_numpy(found).float()
    return distinct[torch.arange(count) % len(distinct)]
