"""The schedule that watches a loss: lower the rates when it stalls, stop when it has stalled often, keep the best."""

import math

import torch
from torch import Tensor

from perdure.core.net import Net
from perdure.core.state import assign, floats
from perdure.settings.spec import TrainSpec


class Plateau:
    def __init__(self, train: TrainSpec, state: dict[str, Tensor]) -> None:
        """`state` is an earlier `state()`, or empty."""
        self.train = train
        counts: list[float] = state["counts"].tolist() if state else [math.inf, 0, 0]
        self.least, self.stale, self.plateaus = counts
        self.best = [state[str(place)] for place in range(len(state) - 1)]

    @property
    def factor(self) -> float:
        return self.train.drop**self.plateaus

    @property
    def over(self) -> bool:
        return self.plateaus >= self.train.plateaus

    def observe(self, loss: float, keep: Net | None) -> None:
        """After an epoch. If the loss is the least so far, remember this net's weights."""
        self.stale += 1
        if loss < self.least:
            self.least, self.stale = loss, 0
            self.best = [tensor.clone() for _, tensor in sorted(floats(keep).items())] if keep else []
        elif self.stale >= self.train.patience:
            self.stale, self.plateaus = 0, self.plateaus + 1

    def restore_best(self, net: Net) -> None:
        if self.best:
            assign(net, dict(zip(sorted(floats(net)), self.best, strict=True)))

    def state(self) -> dict[str, Tensor]:
        counts = torch.tensor([self.least, self.stale, self.plateaus], dtype=torch.float64)
        return {"counts": counts} | {str(place): tensor for place, tensor in enumerate(self.best)}
