"""Synaptic intelligence."""

import torch
from pydantic import Field
from torch import Tensor

from perdure.core.net import Net
from perdure.core.part import Part, Step
from perdure.core.regrouping import Regrouping
from perdure.core.stage import Do, Stage
from perdure.core.task import Task
from perdure.methods.finetune import Finetune
from perdure.parts.penalty import Anchor, Penalty, by_weight, flat_weights
from perdure.settings.recipe import Recipe
from perdure.settings.spec import Section, TrainSpec


class SiSpec(Section):
    section = "si"
    strength: float = Field(default=1.0, ge=0, description="The paper's c.")
    damping: float = Field(default=0.1, gt=0, description="The paper's xi, added to each squared distance.")


class PathIntegral(Part):
    """Credits each weight with the fall in the loss that its moves bought. It must come before any penalty."""

    credit: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("credit", torch.empty(0))
        self._before: list[tuple[Tensor, Tensor, Tensor, Tensor]] = []

    def gradient(self, step: Step) -> None:
        weights = list(step.net.parameters())
        pairs = zip(by_weight(self.credit, weights), weights, strict=True)
        self._before = [(credit, w, w.detach().clone(), w.grad.clone()) for credit, w in pairs if w.grad is not None]

    def observe(self, step: Step) -> None:
        for credit, weight, before, gradient in self._before:
            credit.addcmul_(gradient, before.sub_(weight))
        self._before = []


class Si(Finetune):
    """Hold each weight near its old value, as firmly as it helped to lower the old tasks' losses.

    The loss gains strength * sum of Omega (w - w_old)^2, where each task adds credit / (distance^2 + damping) to Omega
    (Zenke et al., 2017). Omega is kept from going below zero, where it would reward a move. It stores no example.
    """

    sections = (TrainSpec, SiSpec)

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.anchor, self.path = Anchor(), PathIntegral()

    def grow(self, net: Net, task: Task) -> None:
        super().grow(net, task)
        self.anchor.grow(net)
        self.anchor.centre = flat_weights(net)
        self.path.credit = torch.zeros_like(self.anchor.centre)

    def regroup(self, net: Net, regrouping: Regrouping) -> None:
        self.anchor.regroup(net, regrouping)
        super().regroup(net, regrouping)

    def plan(self, net: Net, task: Task) -> list[Stage]:
        penalty = [Penalty(self.anchor, 2 * self.recipe[SiSpec].strength)] if task.index else []
        return [self.fit(self.path, *penalty), Do("importance", "consolidate", self.consolidate)]

    def consolidate(self, net: Net, task: Task) -> None:
        distance = flat_weights(net) - self.anchor.centre
        self.anchor.precision.addcdiv_(self.path.credit, distance.square() + self.recipe[SiSpec].damping).clamp_(min=0)
        self.path.credit = torch.empty(0, device=net.device)
