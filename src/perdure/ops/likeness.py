"""Short summaries of a model, whose cosines say how alike two models are."""

import zlib
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

SKETCH = 2**14
"""A cosine between two sketches has a standard error of at most 0.008."""


def sketch(weights: Mapping[str, Tensor]) -> Tensor:
    """A linear map of the weights to `SKETCH` numbers that keeps inner products in expectation.

    Each weight is added to one of them with a random sign. Both depend on its name and place alone.
    """
    total = torch.zeros(SKETCH, dtype=torch.float64)
    for name, weight in weights.items():
        key, values = zlib.crc32(name.encode()), weight.detach().flatten().float()
        # NumPy promises that a generator's raw bits never change, and stored sketches rely on that.
        bits = np.unpackbits(np.random.PCG64(key).random_raw(len(values) // 64 + 1).view(np.uint8), count=len(values))
        signed = values * torch.from_numpy(bits.view(np.int8) * 2 - 1).to(values.device)
        total += F.pad(signed, (0, -len(values) % SKETCH)).view(-1, SKETCH).sum(0).roll(key % SKETCH).cpu()
    return total.float()


def gram(features: Tensor) -> Tensor:
    """The inner products of centred (examples, width) features, flat. The cosine between two is linear CKA."""
    centred = F.normalize((features - features.mean(0)).flatten(), dim=0).view_as(features)
    return (centred @ centred.T).flatten()


def cosines(rows: Tensor, vector: Tensor) -> list[float | None]:
    """With each row, and None where either has no length."""
    rows, vector = rows.double(), vector.double()
    found = (rows @ vector / (rows.norm(dim=1) * vector.norm())).clamp(-1, 1)
    return [None if np.isnan(value) else round(value, 4) for value in found.tolist()]
