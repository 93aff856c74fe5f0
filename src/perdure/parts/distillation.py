"""The net as it was before a task, and losses that keep the new one's answers close to its."""

import copy
import math
from abc import ABC, abstractmethod
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from perdure.core.dividing import divided, dividing
from perdure.core.net import Encoder, Net
from perdure.core.part import Part, Step
from perdure.core.stage import Do, Stage
from perdure.core.state import pack, unpack
from perdure.core.task import Task
from perdure.nets.maps import as_map, collecting, taps
from perdure.ops.transfer import sent

COPY_TEACHER = "copy teacher"


class Teacher(nn.Module):
    """Holds a copy of the net for the length of a task."""

    packed: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("packed", torch.empty(0, dtype=torch.uint8))

    def around(self, *stages: Stage) -> list[Stage]:
        return [Do(COPY_TEACHER, "prepare", self.copy), *stages, Do("drop teacher", "consolidate", self.drop)]

    def copy(self, net: Net, task: Task) -> None:
        self.packed = pack(net)

    def drop(self, net: Net, task: Task) -> None:
        self.packed = self.packed.new_empty(0)

    def twin(self, net: Net) -> Net:
        twin = copy.deepcopy(net)
        unpack(twin, self.packed)
        return twin.eval().requires_grad_(False)


class Taught(Part):
    """A part that asks the teacher."""

    def __init__(self, teacher: Teacher, net: Net, task: Task) -> None:
        super().__init__()
        self.teacher, self.net, self.task = teacher, net, task

    def answers(self, step: Step) -> Tensor:
        """The teacher's (batch, classes) scores. Those for inputs that are never changed are computed once."""
        if step.train.augment == "none" and not len(step.slots):
            return sent(self._recorded[step.rows], step.net.device)
        return self.twin.head(self.features(step))

    def features(self, step: Step) -> Tensor:
        return divided(self._encode, self.twin.backbone, step.inputs)

    @cached_property
    def twin(self) -> Net:
        return self.teacher.twin(self.net)

    @cached_property
    def _encode(self) -> Encoder:
        """Features that are not finite would show in the loss, which the engine checks."""
        return self.twin.encoder(checked=False)

    @cached_property
    def _recorded(self) -> Tensor:
        return self.twin.scores(self.task.train)


class Distil(Taught):
    """Adds `strength` times the divergence from the teacher's softened answers for the old classes, head by head."""

    def __init__(self, teacher: Teacher, net: Net, task: Task, strength: float, temperature: float) -> None:
        super().__init__(teacher, net, task)
        self.strength, self.temperature = strength, temperature
        heads = task.heads
        self.widths = [task.known] if heads is None else heads[: task.known].bincount().tolist()

    def loss(self, step: Step, loss: Tensor) -> Tensor:
        return loss + self.divergence(step.scores, self.answers(step))

    def divergence(self, *both: Tensor) -> Tensor:
        """Of the first scores from the second."""
        old = slice(self.task.known)
        ours, theirs = (
            torch.cat([head.log_softmax(1) for head in (scores[:, old] / self.temperature).split(self.widths, 1)], 1)
            for scores in both
        )
        return self.strength * F.kl_div(ours, theirs, reduction="batchmean", log_target=True)


class DistilFeatures(Taught):
    """Adds `strength` times the mean squared gap between the features and the teacher's."""

    def __init__(self, teacher: Teacher, net: Net, task: Task, strength: float) -> None:
        super().__init__(teacher, net, task)
        self.strength = strength

    def loss(self, step: Step, loss: Tensor) -> Tensor:
        return loss + self.strength * F.mse_loss(step.features, self.features(step))


class DistilMaps(Taught, ABC):
    """Adds a gap between the net's feature maps and the teacher's, times the root of all classes over the task's."""

    def __init__(self, teacher: Teacher, net: Net, task: Task) -> None:
        super().__init__(teacher, net, task)
        self.taps, self.factor = taps(net), math.sqrt(net.seen(task) / len(task.classes))
        self.ours: dict[str, Tensor] = {}

    @abstractmethod
    def gap(self, step: Step, maps: dict[str, tuple[Tensor, Tensor]], old_features: Tensor) -> Tensor:
        """`maps` has the net's and the teacher's for each tap. It is empty if the backbone has none."""

    def batch(self, step: Step) -> None:
        step.around.append(collecting(step.net.backbone, self.taps, self.ours))

    def loss(self, step: Step, loss: Tensor) -> Tensor:
        theirs: dict[str, Tensor] = {}
        backbone = self.twin.backbone
        with dividing(backbone), collecting(backbone, self.taps, theirs), torch.no_grad():
            old_features = self.twin.features(step.inputs)
        maps = {name: (as_map(backbone, self.ours.pop(name)), as_map(backbone, theirs[name])) for name in self.taps}
        return loss + self.factor * self.gap(step, maps, old_features)
