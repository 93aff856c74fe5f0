"""Dropout's masks, from raw random bits. On a CPU, torch's own take as long as the rest of a small network's step."""

import numpy as np
import torch
from torch import Tensor


def zero_some_(x: Tensor, share: float) -> None:
    """Zero each element of a dense tensor with this probability, in place and unseen by autograd."""
    values = x.detach().as_strided((x.numel(),), (1,))
    if x.device.type != "cpu":
        values.mul_(torch.empty_like(values).bernoulli_(1 - share))
        return
    generator = np.random.Generator(np.random.SFC64(int(torch.randint(2**62, ()))))
    draws = generator.bit_generator.random_raw((x.numel() + 7) // 8).view(np.uint8)[: x.numel()]
    # A byte has 256 levels. Rounding the threshold at random makes the probability exact.
    kept = draws >= int(256 * share + generator.random())
    # NumPy has no bfloat16, so each float is multiplied as an integer of the same width.
    bits = values.view({2: torch.int16, 4: torch.int32, 8: torch.int64}[x.itemsize]).numpy()
    bits *= kept
