"""Joint training."""

from dataclasses import replace

import torch
from torch import Tensor

from perdure.core.net import Net
from perdure.core.stage import Do, Stage
from perdure.core.state import pack, unpack
from perdure.core.task import Task
from perdure.methods.finetune import Finetune
from perdure.settings.recipe import Recipe


class Joint(Finetune):
    """After each task, train from the start on all the data so far: the upper reference.

    It needs the old data, so it runs in experiments alone. Intransigence is measured against it.
    """

    needs_old_data = True
    initial: Tensor

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.register_buffer("initial", torch.empty(0, dtype=torch.uint8))

    def plan(self, net: Net, task: Task) -> list[Stage]:
        if not task.index:
            return [Do("remember the start", "prepare", self.remember), self.fit()]
        return [Do("start again", "prepare", self.reset), replace(self.fit(), examples=task.everything)]

    def remember(self, net: Net, task: Task) -> None:
        self.initial = pack(net)

    def reset(self, net: Net, task: Task) -> None:
        unpack(net, self.initial)
        net.grow(())
