"""How far a task may move the weights, and a record of how far it tried to."""

import math

import torch
from torch import Tensor, nn

from perdure.auditing.drift import Bounded
from perdure.ops.ball import distance, pull

COMPARABLE = 4.0
"""A measurement holds for tasks whose steps times learning rate are within this factor of its own."""


class Radius(nn.Module):
    size: Tensor
    """The largest distance that unbounded training reached."""
    effort: Tensor
    """The steps times the learning rate of the task that measured it."""
    trial: Tensor
    """So many of this task's epochs run unbounded, to measure it."""
    tally: Tensor
    """In this task: the radius, the largest distance, the checks, and those that moved the weights."""

    def __init__(self) -> None:
        super().__init__()
        for name in ("size", "effort", "trial"):
            self.register_buffer(name, torch.zeros((), dtype=torch.float64))
        self.register_buffer("tally", torch.zeros(4, dtype=torch.float64))

    def begin(self, epochs: int, effort: float | None) -> None:
        """`effort` is None where the radius is given."""
        self.tally.zero_()
        self.trial.zero_()
        if effort and not (self.size > 0 and 1 / COMPARABLE <= self.effort / effort <= COMPARABLE):
            self.size.zero_()
            self.effort.fill_(effort)
            self.trial.fill_(math.ceil(epochs / 2))

    def measure(self, weights: list[Tensor], centre: list[Tensor]) -> None:
        self.size.clamp_(min=distance(weights, centre))

    def enforce(self, weights: list[Tensor], centre: list[Tensor], radius: float) -> bool:
        """True if the weights had to be moved."""
        _, largest, checks, acted = self.tally.tolist()
        largest, moved = max(largest, distance(weights, centre)), pull(weights, centre, radius)
        self.tally = self.tally.new_tensor([radius, largest, checks + 1, acted + moved])
        return moved

    def record(self) -> Bounded | None:
        radius, largest, checks, acted = self.tally.tolist()
        return Bounded(radius=radius, largest=largest, checks=checks, acted=acted) if checks else None
