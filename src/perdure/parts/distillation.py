"""The net as it was before a task, and losses that keep the new one's answers close to its."""

import copy
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from perdure.core.net import Encoder, Net
from perdure.core.part import Part, Step
from perdure.core.stage import Do, Stage
from perdure.core.state import pack, unpack
from perdure.core.task import Task


class Teacher(nn.Module):
    """Holds a copy of the net for the length of a task."""

    packed: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("packed", torch.empty(0, dtype=torch.uint8))

    def around(self, *stages: Stage) -> list[Stage]:
        return [Do("copy teacher", "prepare", self._copy), *stages, Do("drop teacher", "consolidate", self._drop)]

    def _copy(self, net: Net, task: Task) -> None:
        self.packed = pack(net)

    def _drop(self, net: Net, task: Task) -> None:
        self.packed = self.packed.new_empty(0)


class Taught(Part):
    """A part that asks the teacher."""

    def __init__(self, teacher: Teacher, net: Net, task: Task) -> None:
        super().__init__()
        self.teacher, self.net, self.task = teacher, net, task

    def answers(self, step: Step) -> Tensor:
        """The teacher's (batch, classes) scores. Those for inputs that are never changed are computed once."""
        if step.train.augment == "none" and not len(step.slots):
            return self._recorded[step.rows].to(step.net.device)
        with torch.no_grad():
            return self._twin.head(self._encode(step.inputs))

    @cached_property
    def _twin(self) -> Net:
        twin = copy.deepcopy(self.net)
        unpack(twin, self.teacher.packed)
        return twin.eval()

    @cached_property
    def _encode(self) -> Encoder:
        return self._twin.encoder()

    @cached_property
    def _recorded(self) -> Tensor:
        return self._twin.scores(self.task.train)


class Distil(Taught):
    """Adds `strength` times the divergence from the teacher's softened answers for the old classes, head by head."""

    def __init__(self, teacher: Teacher, net: Net, task: Task, strength: float, temperature: float) -> None:
        super().__init__(teacher, net, task)
        self.strength, self.temperature = strength, temperature
        heads = task.heads
        self.widths = [task.known] if heads is None else heads[: task.known].bincount().tolist()

    def loss(self, step: Step, loss: Tensor) -> Tensor:
        old = slice(self.task.known)
        ours, theirs = (
            torch.cat([head.log_softmax(1) for head in (scores[:, old] / self.temperature).split(self.widths, 1)], 1)
            for scores in (step.scores, self.answers(step))
        )
        return loss + self.strength * F.kl_div(ours, theirs, reduction="batchmean", log_target=True)


class DistilFeatures(Taught):
    """Adds `strength` times the mean squared gap between the features and the teacher's."""

    def __init__(self, teacher: Teacher, net: Net, task: Task, strength: float) -> None:
        super().__init__(teacher, net, task)
        self.strength = strength

    def loss(self, step: Step, loss: Tensor) -> Tensor:
        return loss + self.strength * F.mse_loss(step.features, self._encode(step.inputs))
