"""Regrouping: a shorter list of classes, made by merging some and dropping others."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

DROPPED = -1


@dataclass(frozen=True)
class Regrouping:
    """Its functions take a tensor with a row for each old class, and give one with a row for each new class."""

    classes: tuple[str, ...]
    places: Tensor
    """For each old class, its position among `classes`, or DROPPED."""
    gain: float = 1.0
    """How far a merged class's weights are stretched: see `weights`."""
    lift: float = 0.0
    """What is added to its bias."""

    @property
    def plain(self) -> Regrouping:
        """For what lies beside weights and must not be stretched or lifted, such as their importance."""
        return replace(self, gain=1.0, lift=0.0)

    @property
    def merged(self) -> dict[int, list[int]]:
        """The old classes of each new one that has several."""
        sizes = self.places[self.places != DROPPED].bincount()
        return {k: (self.places == k).nonzero()[:, 0].tolist() for k in (sizes > 1).nonzero()[:, 0].tolist()}

    def labels(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """For examples with these old labels: which of them stay, and the new labels of those."""
        moved = self.places.to(labels.device)[labels]
        return moved != DROPPED, moved[moved != DROPPED]

    def reduced(self, rows: Tensor, how: str) -> Tensor:
        """A merged class gets the `sum`, `mean`, `amax` or `amin` of its rows."""
        stay, places = self.labels(torch.arange(len(rows), device=rows.device))
        rows = rows.detach()[stay]
        index = places.view(-1, *[1] * (rows.ndim - 1)).expand_as(rows)
        return rows.new_zeros(len(self.classes), *rows.shape[1:]).scatter_reduce_(
            0, index, rows, how, include_self=False
        )

    def one(self, rows: Tensor) -> Tensor:
        """A merged class keeps the last of its rows."""
        return rows.detach()[self.reduced(torch.arange(len(rows), device=rows.device), "amax")]

    def weights(self, rows: Tensor) -> Tensor:
        """For weights in which the scores are linear.

        A merged class should score as the better of its two did. Their mean does so if they are alike. If they have
        nothing in common it gets half as far ahead of the other classes, which a gain of 2 makes up for.
        """
        means, merged = self.reduced(rows, "mean"), list(self.merged)
        others = [place for place in range(len(means)) if place not in merged]
        if others:
            means[merged] += (self.gain - 1) * (means[merged] - means[others].mean(0))
        return means

    def biases(self, rows: Tensor) -> Tensor:
        """The better of two scores lies above their mean by half of their gap. The lift stands for that."""
        biases = self.weights(rows)
        biases[list(self.merged)] += self.lift
        return biases
