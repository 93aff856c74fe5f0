"""Bringing BatchNorm's running statistics in line with weights that were merged."""

from collections.abc import Iterable
from typing import Literal

import torch
from torch import Tensor

from perdure.core.net import BatchNorm, Net

Treatment = Literal["continued", "reset", "recomputed", "untouched"]


@torch.no_grad()
def refresh(net: Net, layers: list[BatchNorm], batches: Iterable[Tensor], treatment: Treatment) -> None:
    """Pass the batches through the backbone with only these layers in training mode. No weight changes."""
    if not (layers := [layer for layer in layers if layer.track_running_stats]) or treatment == "untouched":
        return
    momenta = [layer.momentum for layer in layers]
    with net.measuring():
        # One example has no batch statistics.
        for count, inputs in enumerate(batch for batch in batches if len(batch) > 1):
            for layer in () if count else layers:
                layer.training = True
                if treatment != "continued":
                    layer.reset_running_stats()
                if treatment == "recomputed":
                    layer.momentum = None
            net.features(inputs.to(net.device))
    for layer, momentum in zip(layers, momenta, strict=True):
        layer.momentum = momentum
