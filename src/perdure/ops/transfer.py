"""From the host to a GPU. A plain copy, even of an index, would first wait for all the work that is queued there."""

import torch
from torch import Tensor


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """The tensor on that device. The way back does wait, since the host could otherwise read it too soon."""
    return tensor.to(device, non_blocking=tensor.is_cpu)


def rows_of(tensor: Tensor, rows: Tensor) -> Tensor:
    return tensor[sent(rows, tensor.device)]
