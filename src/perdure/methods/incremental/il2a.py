"""IL2A: incremental learning with dual augmentation."""

from functools import partial

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from perdure import progress
from perdure.core.net import Head, Net
from perdure.core.part import Part, Step
from perdure.core.regrouping import Regrouping
from perdure.core.stage import Do, Stage
from perdure.core.task import Task, contest
from perdure.methods.finetune import Finetune
from perdure.methods.replay.exemplars import AnswerSpec
from perdure.nets.heads import NearestMean, WithSpare, with_spare
from perdure.ops.moments import Moments, symmetric
from perdure.ops.pooling import regrouped
from perdure.parts.distillation import Taught, Teacher
from perdure.settings.recipe import Recipe
from perdure.settings.spec import Section, TrainSpec

MOST_PAIRS = 5000
"""Beyond 100 classes in a task, pairs share rows, so that the head does not grow with their square."""
SHAPE, NEAREST = 20.0, 0.4
"""A mixture's share is drawn from Beta(SHAPE, SHAPE), and is a half if it lies outside NEAREST to 1 - NEAREST."""


class Il2aSpec(Section):
    section = "il2a"
    temperature: float = Field(default=0.1, gt=0, description="Scores are divided by this in both cross-entropies.")
    mixes: int = Field(default=4, ge=0, description="How often each input of a batch is mixed with another.")
    semantic: float = Field(default=10.0, ge=0, description="The weight of the loss on old classes' Gaussians.")
    spread: float = Field(default=2.5, ge=0, description="Their covariances are multiplied by this.")
    distil: float = Field(default=10.0, ge=0, description="The weight of the distance from the old features.")


class MixClasses(Part):
    """Adds mixtures of two classes to the batch. Each pair of the task's classes is a class of its own."""

    def __init__(self, spec: Il2aSpec, mixes: int, net: Net, task: Task) -> None:
        super().__init__()
        self.temperature, self.mixes = spec.temperature, mixes
        self.signature = f"{mixes} mixes at {spec.temperature}"
        names = set(task.classes)
        self.local = torch.tensor([name in names for name in net.classes], device=net.device).cumsum(0) - 1

    def batch(self, step: Step) -> None:
        count, device = len(step.labels), step.labels.device
        first = torch.arange(count, device=device).repeat(self.mixes)
        second = torch.rand(self.mixes, count, device=device).argsort().flatten()
        apart = step.labels[first] != step.labels[second]
        first, second = first[apart], second[apart]
        low, high = self.local[step.labels[torch.stack([first, second])]].sort(0).values
        self.pairs = (high * (high - 1) // 2 + low) % MOST_PAIRS
        if not len(first):
            return
        share = torch.distributions.Beta(SHAPE, SHAPE).sample((len(first), *[1] * (step.inputs.ndim - 1))).to(device)
        share = share.where((share - 0.5).abs() <= 0.5 - NEAREST, 0.5)
        mixed = step.inputs[second].float().lerp_(step.inputs[first].float(), share)
        step.inputs = torch.cat([step.inputs, mixed if step.inputs.is_floating_point() else mixed.round_().byte()])
        step.labels = torch.cat([step.labels, step.labels[first]])
        step.shares = torch.full((len(step.labels),), 1 / len(step.labels), device=device)

    def loss(self, step: Step, loss: Tensor) -> Tensor:
        scores = torch.cat([step.contest, with_spare(step.net).spare(step.features)], 1)
        labels = torch.cat([step.labels[: len(step.labels) - len(self.pairs)], step.scores.shape[1] + self.pairs])
        step.losses = F.cross_entropy(scores / self.temperature, labels, reduction="none")
        return step.losses @ step.shares


class KeepOld(Taught):
    """Holds the features in place, and trains the head on the old classes' Gaussians without sampling from them."""

    def __init__(self, method: Il2a, net: Net, task: Task) -> None:
        super().__init__(method.teacher, net, task)
        self.spec, self.means, self.covariances = method.recipe[Il2aSpec], method.means, method.covariances

    def loss(self, step: Step, loss: Tensor) -> Tensor:
        spec, head = self.spec, with_spare(step.net)
        drawn = torch.randint(step.task.known, (step.train.batch_size,), device=step.net.device)
        classes, counts = drawn.unique(return_counts=True)
        apart = head.weight - head.weight[classes, None]
        # For a symmetric S the slope of d'Sd is 2Sd, so the one product serves both passes.
        half = (apart * (apart.detach() @ self.covariances[classes])).sum(2)
        scores = head(self.means[classes]) + spec.spread / 2 * (2 * half - half.detach())
        losses = F.cross_entropy(
            contest(scores, classes, step.task.heads) / spec.temperature, classes, reduction="none"
        )
        loss = loss + spec.semantic * (losses * counts).sum() / len(drawn)
        return loss + spec.distil * torch.linalg.vector_norm(step.features - self.features(step))


class Il2a(Finetune):
    """IL2A: learn extra classes made by mixing, and rehearse each old class as a Gaussian. It stores no example.

    Zhu, Cheng, Zhang and Liu, 2021. The Gaussians come from all of a class's unaugmented examples. A class that
    returns with more examples than before gets a new one.
    """

    sections = (TrainSpec, AnswerSpec, Il2aSpec)
    means: Tensor
    covariances: Tensor
    counts: Tensor

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.teacher = Teacher()
        for name in ("means", "covariances", "counts"):
            self.register_buffer(name, torch.empty(0))

    def head(self, width: int) -> Head:
        return NearestMean(WithSpare(width, width), width)

    def plan(self, net: Net, task: Task) -> list[Stage]:
        spec, texts = self.recipe[Il2aSpec], net.backbone.intake.kind == "text"
        if texts and spec.mixes and not task.index:
            progress.note("Texts cannot be mixed, so il2a learns no extra classes on this backbone.")
        mixes, count = 0 if texts else spec.mixes, len(task.classes)
        pairs = min(count * (count - 1) // 2, MOST_PAIRS) if mixes else 0
        parts = [MixClasses(spec, mixes, net, task), *([KeepOld(self, net, task)] if task.known else [])]
        stages: list[Stage] = [
            Do("add the pairs", "prepare", partial(self.spare, pairs)),
            self.fit(*parts),
            Do("drop the pairs", "consolidate", partial(self.spare, 0)),
            Do("Gaussians", "consolidate", self.remember),
        ]
        return self.teacher.around(*stages) if task.known else stages

    def regroup(self, net: Net, regrouping: Regrouping) -> None:
        scatter = self.covariances * (self.counts - 1).clamp(min=0)[:, None, None]
        self.counts, self.means, scatter = regrouped(
            Moments(self.counts, self.means, scatter), regrouping.places, "per-class"
        )
        self.covariances = symmetric(scatter) / (self.counts - 1).clamp(min=1)[:, None, None]
        super().regroup(net, regrouping)
        self._serve_means(net)

    def spare(self, rows: int, net: Net, task: Task) -> None:
        with_spare(net).spare.grow(rows)

    def remember(self, net: Net, task: Task) -> None:
        added, width = len(net.classes) - len(self.counts), net.backbone.width
        for name, shape in (("means", (width,)), ("covariances", (width, width)), ("counts", ())):
            setattr(self, name, torch.cat([getattr(self, name), self.counts.new_zeros(added, *shape)]))
        features, labels = net.all_features(task.train).to(net.device), task.train.labels
        for label in labels.unique().tolist():
            if len(own := features[labels == label]) >= self.counts[label]:
                self.means[label], self.counts[label] = own.mean(0), len(own)
                self.covariances[label] = own.T.cov(correction=min(1, len(own) - 1))
        self._serve_means(net)

    def _serve_means(self, net: Net) -> None:
        if self.recipe[AnswerSpec].predict == "means":
            net.head.means = F.normalize(self.means)
