"""Dark experience replay."""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from perdure.core.net import Net
from perdure.core.part import Step
from perdure.core.stage import Stage
from perdure.core.task import Task
from perdure.methods.replay.rehearsal import Rehearsal
from perdure.ops.transfer import rows_of
from perdure.parts.memory import Memory, MemorySpec
from perdure.parts.replay import Replay, ReplaySpec
from perdure.settings.recipe import Recipe
from perdure.settings.spec import Section, TrainSpec


class DerSpec(Section):
    section = "der"
    alpha: float = Field(default=0.3, ge=0, description="The weight of the squared error from the stored logits.")
    beta: float = Field(default=0.5, ge=0, description="The weight of the replayed labels. 0 gives plain DER.")


class MatchLogits(Replay):
    """A draw whose labels are ignored, and whose scores are pulled to the stored ones. It must be the first draw."""

    def __init__(self, memory: Memory, spec: ReplaySpec, strength: float) -> None:
        super().__init__(memory, spec, weight=0.0)
        self.strength = strength

    def loss(self, step: Step, loss: Tensor) -> Tensor:
        slots = step.slots[: min(self.spec.examples or step.train.batch_size, len(self.memory))]
        stored = rows_of(self.memory.logits, slots)
        scores, kept = step.scores[step.replayed][: len(slots), : stored.shape[1]], ~stored.isnan()
        errors = torch.where(kept, scores - stored.nan_to_num(), 0)
        return loss + self.strength * errors.square().sum() / kept.sum().clamp(min=1)


class Der(Rehearsal):
    """DER++: replay old examples with their labels, and with the logits that they had when they were stored.

    Buzzega et al., 2020. The batch and both draws share one forward pass. Where the head grows, an example's logits
    cover the classes of its own time; benchmark.all_outputs gives the paper's full-width head.
    """

    sections = (TrainSpec, MemorySpec, ReplaySpec, DerSpec)
    defaults: ClassVar[dict[str, Any]] = {"memory.fill": "stream"}

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe, keeps_logits=True)

    def plan(self, net: Net, task: Task) -> list[Stage]:
        der, draw = self.recipe[DerSpec], self.recipe[ReplaySpec]
        labelled = [Replay(self.memory, draw, der.beta)] if der.beta else []
        parts = [MatchLogits(self.memory, draw, der.alpha), *labelled]
        return self.remembering(self.fit(*parts) if task.index or self.memory.spec.fill == "stream" else self.fit())
