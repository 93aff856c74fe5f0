"""Incremental classifier and representation learning."""

from dataclasses import replace
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from perdure.core.net import Head, Net
from perdure.core.part import Part, Step
from perdure.core.stage import Do, Stage
from perdure.core.task import Task
from perdure.errors import PerdureError
from perdure.methods.replay.rehearsal import Rehearsal
from perdure.nets.heads import NearestMean
from perdure.parts.distillation import Distil, Taught, Teacher
from perdure.parts.memory import MemorySpec
from perdure.parts.replay import Rehearse
from perdure.settings.recipe import Recipe
from perdure.settings.spec import Section, TrainSpec


class IcarlSpec(Section):
    section = "icarl"
    loss: Literal["sigmoid", "softmax"] = Field(
        default="sigmoid", description="The paper's binary losses, or cross-entropy with distillation at temperature 2."
    )
    predict: Literal["means", "head"] = Field(
        default="means", description="By the nearest mean of exemplars, or by the trained head."
    )


class Sigmoids(Taught):
    """One binary loss a class. The targets of old classes that the task lacks are the teacher's answers."""

    def __init__(self, teacher: Teacher, net: Net, task: Task) -> None:
        super().__init__(teacher, net, task)
        names = set(task.classes)
        self.absent = [place for place, name in enumerate(net.classes[: task.known]) if name not in names]

    def loss(self, step: Step, loss: Tensor) -> Tensor:
        targets = F.one_hot(step.labels, step.scores.shape[1]).float()
        if self.absent:
            targets[:, self.absent] = self.answers(step)[:, self.absent].sigmoid()
        step.losses = F.binary_cross_entropy_with_logits(step.scores, targets, reduction="none").mean(1)
        return step.losses @ step.shares


class Icarl(Rehearsal):
    """iCaRL: train on new data and herded exemplars with distillation, and predict by the nearest exemplar mean.

    Rebuffi et al., 2017. A class's mean is that of its exemplars alone, without their mirror images.
    """

    sections = (TrainSpec, MemorySpec, IcarlSpec)
    defaults: ClassVar[dict[str, Any]] = {"memory.fill": "herding", "memory.size": 2000}

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.teacher = Teacher()

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        if recipe[MemorySpec].fill not in ("herding", "balanced"):
            raise PerdureError("icarl needs exemplars of every class, so memory.fill must be herding or balanced.")

    def head(self, width: int) -> Head:
        return NearestMean(width)

    def plan(self, net: Net, task: Task) -> list[Stage]:
        spec = self.recipe[IcarlSpec]
        parts: list[Part] = [Rehearse(self.memory)] if task.known else []
        if spec.loss == "sigmoid":
            parts.append(Sigmoids(self.teacher, net, task))
        elif task.known:
            parts.append(Distil(self.teacher, net, task, strength=1.0, temperature=2.0))
        stages = self.teacher.around(*self.remembering(replace(self.fit(*parts), rehearsed=len(self.memory))))
        return [*stages, Do("class means", "consolidate", self.take_means)] if spec.predict == "means" else stages

    def take_means(self, net: Net, task: Task) -> None:
        sums = torch.zeros(len(net.classes), net.backbone.width, device=net.device)
        for features, labels in net.encode(self.memory.examples()):
            sums.index_add_(0, labels, F.normalize(features))
        net.head.means = F.normalize(sums)
