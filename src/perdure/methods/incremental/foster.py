"""FOSTER: feature boosting and compression."""

from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from perdure.core.net import Head, Net
from perdure.core.part import Step
from perdure.core.stage import Do, Stage
from perdure.core.state import pack, unpack
from perdure.core.task import Task, contest
from perdure.methods.replay.exemplars import Exemplars
from perdure.nets.heads import WithSpare, with_spare
from perdure.parts.distillation import Distil, Taught, Teacher
from perdure.settings.recipe import Recipe
from perdure.settings.spec import Section

TEMPERATURE = 2.0


class FosterSpec(Section):
    section = "foster"
    boost_beta: float = Field(default=0.95, ge=0, lt=1, description="How far boosting makes up for rare classes.")
    compress_beta: float = Field(default=0.97, ge=0, lt=1, description="How far compression does.")
    compress_epochs: int | None = Field(default=None, ge=1, description="Its epochs; unset, train.epochs.")


def class_weights(counts: Tensor, beta: float) -> Tensor:
    """One over each class's effective number of examples, scaled to mean 1."""
    weights = (1 - beta) / (1 - beta ** counts.clamp(min=1).double())
    return (weights / weights.mean()).float()


class Boost(Distil):
    """The spare rows read both backbones. The net's own rows, which read the new one, keep their cross-entropy."""

    def __init__(self, teacher: Teacher, net: Net, task: Task, weights: Tensor) -> None:
        super().__init__(teacher, net, task, 1.0, TEMPERATURE)
        self.weights = weights

    def loss(self, step: Step, loss: Tensor) -> Tensor:
        old = self.features(step)
        scores = with_spare(step.net).spare(torch.cat([old, step.features], 1))
        adjusted = contest(scores / self.weights, step.labels, step.task.heads)
        loss = loss + F.cross_entropy(adjusted, step.labels, reduction="none") @ step.shares
        return loss + self.divergence(scores, self.twin.head(old))


class Compress(Taught):
    """The only loss is the cross-entropy against the two backbones' answers, tilted towards rare classes."""

    def __init__(self, teacher: Teacher, boosted: Teacher, net: Net, task: Task, weights: Tensor) -> None:
        super().__init__(teacher, net, task)
        self.second, self.weights = Taught(boosted, net, task), weights

    @cached_property
    def joint(self) -> Head:
        return with_spare(self.second.twin).spare

    def loss(self, step: Step, loss: Tensor) -> Tensor:
        scores = self.joint(torch.cat([self.features(step), self.second.features(step)], 1))
        targets = contest(scores / TEMPERATURE + self.weights.log(), step.labels, step.task.heads).softmax(1)
        logs = (step.contest / TEMPERATURE).log_softmax(1)
        step.losses = -(targets * logs.masked_fill(targets == 0, 0)).sum(1)
        return step.losses @ step.shares


class Foster(Exemplars):
    """FOSTER: train a second backbone to mend the old one's errors, then distil the pair into one.

    Wang, Zhou, Ye and Zhan, 2022. Every figure is that of the single backbone, which is the model that is kept. New
    weights of the heads start at zero, and images get the same augmentation as in any other method.
    """

    sections: ClassVar[Any] = (*Exemplars.sections, FosterSpec)

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.other = Teacher()
        """The student's starting point during boosting, and the boosted net during compression."""

    def trained_head(self, width: int) -> Head:
        return WithSpare(width, 2 * width)

    def plan(self, net: Net, task: Task) -> list[Stage]:
        if not task.index:
            return [*self.remembering(self.fit()), *self.taking_means()]
        spec, labels = self.recipe[FosterSpec], torch.cat([task.train.labels.to(net.device), self.memory.labels])
        counts = labels.bincount(minlength=len(net.classes))
        boost = self.rehearsing(Boost(self.teacher, net, task, class_weights(counts, spec.boost_beta)))
        student = self.rehearsing(
            Compress(self.teacher, self.other, net, task, class_weights(counts, spec.compress_beta))
        )
        changes = {"epochs": spec.compress_epochs or student.train.epochs, "weight_decay": 0.0}
        stages = self.teacher.around(
            Do("add a backbone", "prepare", self.widen),
            replace(boost, name="boost", phase="prepare"),
            Do("start the student", "prepare", self.swap),
            *self.remembering(replace(student, name="compress", train=student.train.model_copy(update=changes))),
            Do("drop the second backbone", "consolidate", self.other.drop),
        )
        return [*stages, *self.taking_means()]

    @torch.no_grad()
    def widen(self, net: Net, task: Task) -> None:
        """The joint head starts by answering as the old model does."""
        self.other.copy(net, task)
        head, old = with_spare(net), with_spare(self.teacher.twin(net))
        head.spare.grow(len(net.classes))
        head.spare.weight[:, : net.backbone.width], head.spare.bias[:] = old.weight, old.bias
        head.weight.zero_()
        head.bias.zero_()

    def swap(self, net: Net, task: Task) -> None:
        boosted = pack(net)
        unpack(net, self.other.packed)
        self.other.packed = boosted
