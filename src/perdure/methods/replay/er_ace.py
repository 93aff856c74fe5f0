"""Experience replay with asymmetric cross-entropy."""

from typing import Any, ClassVar

import torch

from perdure.core.net import Net
from perdure.core.part import Part, Step
from perdure.core.stage import Stage
from perdure.core.task import Task
from perdure.errors import PerdureError
from perdure.methods.replay.rehearsal import Rehearsal
from perdure.parts.memory import MemorySpec
from perdure.parts.replay import Replay, ReplaySpec
from perdure.settings.recipe import Recipe
from perdure.settings.spec import TrainSpec


class SpareAbsent(Part):
    """Leaves the classes that have been seen, and are absent from the batch's own examples, out of their loss."""

    def __init__(self, seen: int) -> None:
        super().__init__()
        self.seen = seen

    def batch(self, step: Step) -> None:
        own = len(step.rows)
        step.excluded = torch.zeros(len(step.labels), len(step.net.classes), dtype=torch.bool, device=step.net.device)
        step.excluded[:own, : self.seen] = True
        step.excluded[:own].index_fill_(1, step.labels[:own], False)


class ErAce(Rehearsal):
    """ER-ACE: new examples compete only among their own batch's classes, and replayed ones among all.

    Caccia et al., 2022, with a linear head where the paper has a cosine one.
    """

    sections = (TrainSpec, MemorySpec, ReplaySpec)
    defaults: ClassVar[dict[str, Any]] = {"memory.fill": "stream"}

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        super().check(recipe)
        if recipe[MemorySpec].fill != "stream":
            raise PerdureError("er-ace needs memory.fill=stream: only replay teaches it new classes against old ones.")

    def plan(self, net: Net, task: Task) -> list[Stage]:
        parts = [Replay(self.memory, self.recipe[ReplaySpec], 1.0), SpareAbsent(net.seen(task))] if task.index else []
        return self.remembering(self.fit(*parts))
