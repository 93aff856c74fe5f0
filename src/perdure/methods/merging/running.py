"""The running merge, in which each weight's share follows from its importance."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from perdure.auditing.experts import Coefficients, Layer
from perdure.core.net import Net
from perdure.core.part import Part
from perdure.core.task import Task
from perdure.errors import DivergedError, PerdureError
from perdure.methods.merging.experts import Experts
from perdure.nets.adapted import joined
from perdure.ops.merging import Weights, between, nearest_share, unit_mean, weighted_share
from perdure.parts.experts import SecondMoment
from perdure.parts.fisher import FisherSpec
from perdure.settings.recipe import Recipe
from perdure.settings.spec import FIXED, Section, TrainSpec

SAMPLED = 10_000
"""About so many of a layer's coefficients give its quantiles."""


class ImportanceSpec(Section):
    section = "importance"
    source: Literal["second-moment", "fisher"] = Field(
        default="second-moment",
        description="The optimiser's second moment, which is free, or one more pass with fisher.estimator.",
        json_schema_extra=FIXED,
    )
    normalise: Literal["none", "global", "tensor"] = Field(
        default="none",
        description="Divide each task's importance by its mean, taken over all the weights or over each tensor.",
        json_schema_extra=FIXED,
    )


class RunningMerge(Experts):
    """With a the expert's share and F its importance: G' = (1 - a) G + a F, and w' = w + a F / G' (expert - w)."""

    sections = (*Experts.sections, ImportanceSpec, FisherSpec)
    importance: Tensor
    """G."""
    expert_shares: Tensor
    """(2, tasks): each expert's share in the weights, nominal and effective."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.moment = SecondMoment()
        self.register_buffer("importance", torch.zeros(0))
        self.register_buffer("expert_shares", torch.zeros(2, 0, dtype=torch.float64))

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        if recipe[ImportanceSpec].source == "second-moment" and recipe[TrainSpec].optimiser == "sgd":
            raise PerdureError("SGD keeps no second moment. Set train.optimiser=adamw, or importance.source=fisher.")

    @abstractmethod
    def share(self, count: int) -> float:
        """The nominal share of the expert of this task, counted from 1. The first is never asked for."""

    def parts(self, net: Net, task: Task) -> list[Part]:
        return [self.moment] if self.recipe[ImportanceSpec].source == "second-moment" else []

    def merge(self, net: Net, task: Task) -> Coefficients:
        share = self.share(task.index + 1) if task.index else 1.0
        previous, expert = self.vector(net, self.previous), self.vector(net)
        old, new = self.vector(net, self.importance), self._importance(net, task)
        shares = {name: weighted_share(old[name], new[name], share) for name in expert}
        kept = nearest_share(shares, {name: expert[name] - previous[name] for name in expert})
        self.serve(net, between(previous, expert, shares))
        self.importance = joined(between(old, new, share))
        effective, layers = _effective(share, shares, old, new)
        now = self.expert_shares.new_tensor([[share], [effective]])
        self.expert_shares = torch.cat([self.expert_shares * (1 - now), now], 1)
        nominal_shares, effective_shares = self.expert_shares.tolist()
        return Coefficients(
            nominal=share,
            effective=effective,
            kept=kept,
            layers=layers,
            nominal_shares=nominal_shares,
            effective_shares=effective_shares,
        )

    def adopt(self, net: Net, sources: Sequence[RunningMerge]) -> None:
        self.importance = torch.stack([source.importance for source in sources]).mean(0)
        self.expert_shares = torch.cat([source.expert_shares for source in sources], 1) / len(sources)

    def _importance(self, net: Net, task: Task) -> Weights:
        spec = self.recipe[ImportanceSpec]
        values = self.fisher(net, task) if spec.source == "fisher" else self.moment.values
        self.moment.values = values.new_zeros(0)
        if not values.sum(dtype=torch.float64).isfinite():
            raise DivergedError("The weights' importance is not finite. Scale the inputs down, or lower train.lr.")
        found = self.vector(net, values)
        return found if spec.normalise == "none" else unit_mean(found, per_tensor=spec.normalise == "tensor")


def _effective(share: float, shares: Weights, old: Weights, new: Weights) -> tuple[float, list[Layer]]:
    """The mean of the weights' shares under G' is a sum(F) / sum(G'): overall, and for each layer."""
    totals = {name: torch.stack([x[name].sum(dtype=torch.float64) for x in (old, new)]) for name in shares}
    layers = []
    for name, each in shares.items():
        # An odd stride, since one that divides the rows' length would meet only a few columns.
        sample = each.flatten()[:: each.numel() // SAMPLED | 1]
        low, median, high = sample.quantile(sample.new_tensor([0.1, 0.5, 0.9])).tolist()
        effective = float(weighted_share(totals[name][0], totals[name][1], share))
        layers.append(Layer(name=name, effective=effective, quantiles=(low, median, high)))
    before, added = torch.stack([*totals.values()]).sum(0)
    return float(weighted_share(before, added, share)), layers
