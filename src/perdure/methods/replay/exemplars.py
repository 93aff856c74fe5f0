"""What the methods share that keep exemplars of every class, and can predict by their means."""

from dataclasses import replace
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch.nn import functional as F

from perdure.core.net import Head, Net
from perdure.core.part import Part
from perdure.core.stage import Do, Fit, Stage
from perdure.core.task import Task
from perdure.errors import PerdureError
from perdure.methods.replay.rehearsal import Rehearsal
from perdure.nets.heads import Linear, NearestMean
from perdure.parts.distillation import Teacher
from perdure.parts.memory import MemorySpec
from perdure.parts.replay import Rehearse
from perdure.settings.recipe import Recipe
from perdure.settings.spec import General, Section, TrainSpec


class AnswerSpec(Section):
    section = "answer"
    predict: Literal["means", "head"] = Field(
        default="head", description="By the nearest mean of a class's features, or by the trained head."
    )


class Exemplars(Rehearsal):
    sections: ClassVar[tuple[type[Section], ...]] = (TrainSpec, MemorySpec, AnswerSpec)
    defaults: ClassVar[dict[str, Any]] = {"memory.fill": "herding", "memory.size": 2000}

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.teacher = Teacher()

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        if recipe[MemorySpec].fill not in ("herding", "balanced"):
            name = recipe[General].method
            raise PerdureError(f"{name} needs exemplars of every class, so memory.fill must be herding or balanced.")

    def head(self, width: int) -> Head:
        return NearestMean(self.trained_head(width), width)

    def trained_head(self, width: int) -> Head:
        return Linear(width)

    def rehearsing(self, *parts: Part) -> Fit:
        """The stage that trains on the task's examples and the exemplars, shuffled together."""
        return replace(self.fit(Rehearse(self.memory), *parts), rehearsed=len(self.memory))

    def taking_means(self) -> list[Stage]:
        wanted = self.recipe[AnswerSpec].predict == "means"
        return [Do("class means", "consolidate", self.take_means)] if wanted else []

    def take_means(self, net: Net, task: Task) -> None:
        sums = torch.zeros(len(net.classes), net.backbone.width, device=net.device)
        for features, labels in net.encode(self.memory.examples()):
            sums.index_add_(0, labels, F.normalize(features))
        net.head.means = F.normalize(sums)
