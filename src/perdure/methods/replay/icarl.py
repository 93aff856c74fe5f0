"""Incremental classifier and representation learning."""

from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from perdure.core.net import Net
from perdure.core.part import Part, Step
from perdure.core.stage import Stage
from perdure.core.task import Task
from perdure.methods.replay.exemplars import Exemplars
from perdure.parts.distillation import Distil, Taught, Teacher
from perdure.settings.spec import Section


class IcarlSpec(Section):
    section = "icarl"
    loss: Literal["sigmoid", "softmax"] = Field(
        default="sigmoid", description="The paper's binary losses, or cross-entropy with distillation at temperature 2."
    )


class Sigmoids(Taught):
    """One binary loss a class. The targets of old classes that the task lacks are the teacher's answers."""

    def __init__(self, teacher: Teacher, net: Net, task: Task) -> None:
        super().__init__(teacher, net, task)
        names = set(task.classes)
        absent = [place for place, name in enumerate(net.classes[: task.known]) if name not in names]
        self.absent = torch.tensor(absent, dtype=torch.long, device=net.device)
        self.signature = "sigmoids"

    def loss(self, step: Step, loss: Tensor) -> Tensor:
        targets = F.one_hot(step.labels, step.scores.shape[1]).float()
        if len(self.absent):
            targets[:, self.absent] = self.answers(step)[:, self.absent].sigmoid()
        step.losses = F.binary_cross_entropy_with_logits(step.scores, targets, reduction="none").mean(1)
        return step.losses @ step.shares


class Icarl(Exemplars):
    """iCaRL: train on new data and herded exemplars with distillation, and predict by the nearest exemplar mean.

    Rebuffi et al., 2017. A class's mean is that of its exemplars alone, without their mirror images.
    """

    sections = (*Exemplars.sections, IcarlSpec)
    defaults: ClassVar[dict[str, Any]] = Exemplars.defaults | {"answer.predict": "means"}

    def plan(self, net: Net, task: Task) -> list[Stage]:
        parts: list[Part] = []
        if self.recipe[IcarlSpec].loss == "sigmoid":
            parts.append(Sigmoids(self.teacher, net, task))
        elif task.known:
            parts.append(Distil(self.teacher, net, task, strength=1.0, temperature=2.0))
        fit = self.rehearsing(*parts) if task.known else self.fit(*parts)
        return [*self.teacher.around(*self.remembering(fit)), *self.taking_means()]
