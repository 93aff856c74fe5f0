"""What cmm is measured against: its own network and head, with no merge."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from perdure.core.net import Net
from perdure.core.part import Part
from perdure.core.stage import Stage
from perdure.core.task import Task
from perdure.methods.merging.experts import Experts
from perdure.parts.experts import Hold, adapted
from perdure.parts.fisher import FisherSpec
from perdure.settings.recipe import Recipe
from perdure.settings.spec import Section


class CmmNaive(Experts):
    """As cmm, with no merge: each task goes on from the last one's expert."""

    def merge(self, net: Net, task: Task) -> None:
        return None


class CmmJoint(CmmNaive):
    """As cmm-naive, trained after each task from the pretrained weights on all the data so far.

    It needs the old data, so it runs in experiments alone. Its last model is that of one run on all the data.
    """

    needs_old_data = independent = True

    def plan(self, net: Net, task: Task) -> list[Stage]:
        assert task.everything is not None
        return super().plan(net, replace(task, train=task.everything))


class HoldSpec(Section):
    section = "hold"
    strength: float = Field(default=1000.0, ge=0, description="Lambda. Its scale depends on fisher.estimator.")


class CmmEwc(Experts):
    """As cmm-naive, with each weight held near its last value as firmly as its Fisher information says.

    The loss gains strength / 2 * sum F (w - previous)^2. After each task F is half the old and half the new, as in
    MagMax's code. That code never clears its gradients between batches, so its strength does not carry over.
    """

    sections = (*Experts.sections, HoldSpec, FisherSpec)
    defaults: ClassVar[dict[str, Any]] = {"fisher.examples": 256}
    importance: Tensor

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.register_buffer("importance", torch.zeros(0))

    def parts(self, net: Net, task: Task) -> list[Part]:
        # A plan is made before the stage that sets `previous`, or again when it resumes after that.
        centre = self.previous if len(self.previous) else adapted(net).moves.detach().clone()
        return [Hold(centre, self.importance, self.recipe[HoldSpec].strength)] if task.index else []

    def merge(self, net: Net, task: Task) -> None:
        found = self.fisher(net, task)
        self.importance = self.importance.lerp(found, 0.5) if task.index else found

    def adopt(self, net: Net, sources: Sequence[CmmEwc]) -> None:
        self.importance = torch.stack([source.importance for source in sources]).mean(0)
