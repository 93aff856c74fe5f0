"""Incremental moment matching."""

import torch
from pydantic import Field
from torch import Tensor

from perdure.core.net import Net
from perdure.core.regrouping import Regrouping
from perdure.core.stage import Do, Stage
from perdure.core.state import Shelf, assign, floats
from perdure.core.task import Task
from perdure.methods.finetune import Finetune
from perdure.ops.merging import between, fitted, weighted_share
from perdure.parts.fisher import FisherSpec, fisher_by_name
from perdure.parts.line import merge
from perdure.parts.penalty import Anchor, Penalty, flat_weights
from perdure.parts.projection import keeping_old_heads
from perdure.settings.recipe import Recipe
from perdure.settings.spec import Section, TrainSpec

LEAST_FISHER = 1e-8


class ImmSpec(Section):
    section = "imm"
    newest: float | None = Field(default=None, ge=0, le=1, description="The newest model's share; unset, 1/t.")
    pull: float = Field(default=0.0, ge=0, description="Add pull / 2 times the backbone's squared move to the loss.")


class MeanImm(Finetune):
    """Fine-tune from task to task, and serve the mean of all the models on the way.

    Lee and others, 2017. Training goes on from the last unmerged model. Only running sums are stored, and a row of the
    head is averaged over the models that have it.
    """

    sections = (TrainSpec, ImmSpec)

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.latest, self.mean, self.totals, self.anchor = Shelf(), Shelf(), Shelf(), Anchor()

    def plan(self, net: Net, task: Task) -> list[Stage]:
        average = Do("average", "consolidate", self._average)
        if not task.index:
            return [self.fit(), average]
        pull = [Penalty(self.anchor, strength)] if (strength := self.recipe[ImmSpec].pull) else []
        learn = self.fit(*pull, *keeping_old_heads(task, self.recipe[TrainSpec]))
        return [Do("unmerge", "prepare", self._unmerge), learn, average]

    def certainties(self, net: Net, task: Task) -> dict[str, Tensor]:
        """How much this model counts, for each weight that does not count as 1."""
        return {}

    def regroup(self, net: Net, regrouping: Regrouping) -> None:
        for shelf, how in ((self.latest, regrouping), (self.mean, regrouping), (self.totals, regrouping.plain)):
            net.regroup_copy(shelf, how)
        self.anchor.regroup(net, regrouping)
        super().regroup(net, regrouping)

    def _unmerge(self, net: Net, task: Task) -> None:
        assign(net, between(self.latest.tensors(), floats(net), 0.0))
        if self.recipe[ImmSpec].pull:
            pulled = [torch.full_like(x, name.startswith("backbone.")).flatten() for name, x in net.named_parameters()]
            self.anchor.centre, self.anchor.precision = flat_weights(net), torch.cat(pulled)

    def _average(self, net: Net, task: Task) -> None:
        self.latest.put(floats(net))
        latest, mean, found = self.latest.tensors(), self.mean.tensors(), self.certainties(net, task)
        new = {name: found.get(name, torch.ones_like(x)) for name, x in latest.items()}
        old = {name: fitted(self.totals.tensors(), name, x) for name, x in latest.items()}
        if task.index:
            newest = self.recipe[ImmSpec].newest
            share = 1 / (task.index + 1) if newest is None else newest
            shares = {name: weighted_share(old[name] / task.index, new[name], share) for name in latest}
            merge(self, net, task, mean, shares, "mode-imm" if found else "mean-imm")
        self.mean.put(between(mean, latest, {name: weighted_share(old[name], new[name], 0.5) for name in latest}))
        self.totals.put({name: old[name] + new[name] for name in latest})


class ModeImm(MeanImm):
    """As mean-imm, with each weight of each model counted by its Fisher value.

    The authors square the gradients of batches of 1,000. Here the estimator is fisher.estimator.
    """

    sections = (*MeanImm.sections, FisherSpec)  # type: ignore[assignment]

    def certainties(self, net: Net, task: Task) -> dict[str, Tensor]:
        how, batch = self.recipe[FisherSpec], self.recipe[TrainSpec].batch_size
        found = fisher_by_name(net, task.train.sample(how.examples), how.estimator, batch, task.heads)
        return {name: found.get(name, torch.zeros_like(x)) + LEAST_FISHER for name, x in net.named_parameters()}
