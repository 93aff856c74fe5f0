"""Steering replay by the distributional metrics. Scores come from the training pass, so they cost no other."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from perdure.auditing.logits import measures
from perdure.core.part import Part, Step

Signal = Literal["tlr", "log_tlr", "reciprocal_tlr", "ctl", "cm", "nkl", "accuracy", "loss"]
Reading = Literal["scaled", "added", "remembered", "whole-batch"]


def signal(step: Step, name: Signal, classes: int, rows: slice) -> Tensor:
    """For these rows of the batch, values where higher is better, among the first so many classes."""
    scores, labels = step.contest.detach()[rows, :classes], step.labels[rows]
    if name == "loss":
        return scores.log_softmax(1).gather(1, labels[:, None])[:, 0]
    return torch.from_numpy(measures(scores.cpu().numpy(), labels.cpu().numpy())[name]).to(scores)


class Weigh(Part):
    """Weights each replayed example's loss by 1 - metric + floor, scaled so that replay as a whole counts the same."""

    def __init__(self, metric: Signal, floor: float, classes: int, reading: Reading = "scaled") -> None:
        super().__init__()
        self.metric, self.floor, self.classes, self.reading = metric, floor, classes, reading

    def loss(self, step: Step, loss: Tensor) -> Tensor:
        if not len(step.slots):
            return loss
        rows = slice(None) if self.reading == "whole-batch" else step.replayed
        shares, values = step.shares[rows], signal(step, self.metric, self.classes, rows)
        if self.reading == "added":
            return loss + step.losses[rows] @ (shares * (1 - values))
        needs = (values if self.reading == "remembered" else 1 - values) + self.floor
        # Measured from the least need, equal needs give weights of exactly one.
        excess = needs - needs.min()
        usual = excess @ shares / shares.sum().clamp(min=1e-30)
        return loss + step.losses[rows] @ (shares * (excess - usual) / (needs.min() + usual))


class Trend(Part):
    """After each epoch, gives the groups of slots whose signal is falling a greater chance of being replayed."""

    sums: Tensor
    """(2, groups): this epoch's total of the signal, and the number of draws."""
    history: Tensor
    """(2, groups, window): the latest epochs and means, oldest first. NaN until there are that many."""

    def __init__(self, name: Signal, window: int, uniform: float) -> None:
        super().__init__()
        self.signal, self.window, self.uniform = name, window, uniform
        self.register_buffer("sums", torch.empty(0))
        self.register_buffer("history", torch.empty(0))
        self.classes: int
        self.groups: Callable[[], Tensor]
        """Each slot's group."""
        self.favour: Callable[[Tensor], None]

    def clear(self, groups: int, device: torch.device) -> None:
        self.sums = torch.zeros(2, groups, device=device)
        self.history = torch.full((2, groups, self.window), torch.nan, device=device)
        self.favour(torch.empty(0))

    def loss(self, step: Step, loss: Tensor) -> Tensor:
        if len(step.slots):
            values = signal(step, self.signal, self.classes, step.replayed)
            self.sums.index_add_(1, self.groups()[step.slots], torch.stack([values, torch.ones_like(values)]))
        return loss

    def epoch_end(self, step: Step) -> None:
        totals, draws = self.sums
        points = torch.stack([torch.full_like(totals, step.epoch), totals / draws])
        moved = torch.cat([self.history[..., 1:], points[..., None]], dim=2)
        self.history = torch.where(draws[:, None] > 0, moved, self.history)
        self.favour(odds(slopes(*self.history), self.groups().bincount(minlength=len(draws)), self.uniform))
        self.sums.zero_()


def slopes(times: Tensor, values: Tensor) -> Tensor:
    """The least-squares slope of each row. NaN marks a missing point, and fewer than two points give 0."""
    times = times - times.nanmean(1, keepdim=True)
    # Measured from the latest value, a flat history has a slope of exactly zero.
    return ((times * (values - values[:, -1:])).nansum(1) / times.square().nansum(1)).nan_to_num(0.0)


def odds(slope: Tensor, held: Tensor, uniform: float) -> Tensor:
    """Each group's chance of a draw, given how many slots it holds. Empty, for uniform draws, if none is falling."""
    decline = (-slope).clamp(min=0) * (held > 0)
    if not decline.any():
        return decline[:0]
    # A class that enters the memory during the next epoch must be drawable too.
    return uniform * held.clamp(min=1) / held.sum() + (1 - uniform) * decline / decline.sum()
