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
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw((x.nbytes + 7) // 8)
    # A float's bits, read as an integer of the same width and multiplied by 0 or 1, need no conversion.
    kind = {2: torch.int16, 4: torch.int32, 8: torch.int64}[x.itemsize]
    draws = torch.from_numpy(bits.view(np.int64)).view(kind)[: x.numel()]
    values.view(kind).mul_(draws.ge_(round((share - 0.5) * 256**x.itemsize)))
