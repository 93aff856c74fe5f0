"""SLCA, and CoFiMA on it."""

from functools import partial
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from perdure.core.method import Method
from perdure.core.net import Head, Net
from perdure.core.part import Part, Step
from perdure.core.regrouping import Regrouping
from perdure.core.stage import Do, Fit, Stage
from perdure.core.state import Shelf, assign, floats
from perdure.core.task import Task, contest
from perdure.methods.projection.became import COFIMA_CAP
from perdure.nets.heads import Linear
from perdure.ops.merging import fitted, weighted_share
from perdure.ops.transfer import sent
from perdure.parts.features import Feed
from perdure.parts.fisher import fisher_by_name
from perdure.parts.generators import Generators, GeneratorSpec
from perdure.parts.line import merge
from perdure.parts.rivals import Among, others
from perdure.settings.recipe import Recipe
from perdure.settings.spec import Section, TrainSpec


class AlignSpec(Section):
    section = "align"
    epochs: int = Field(default=5, ge=1, description="Passes of the head over fresh generated features.")
    lr: float = Field(default=0.01, gt=0, description="Their learning rate, under SGD on a cosine schedule.")
    temperature: float = Field(default=0.1, gt=0, description="The logits are divided by this times their norm.")
    oldest: float = Field(
        default=0.9, gt=0, le=1, description="At task t, task k's means are scaled by oldest + (1 - oldest) k / t."
    )


class CofimaSpec(Section):
    section = "cofima"
    share: float = Field(default=0.4, ge=0, le=1, description="The new model's share, where Fisher values are equal.")
    examples: int | None = Field(default=None, ge=1, description="Take those values on so many examples; unset, all.")


class NormalisedLogits(Part):
    """Cross-entropy on logits divided by the temperature times the mean of their norms within each task."""

    def __init__(self, tasks: Tensor, temperature: float) -> None:
        """`tasks` has the task of each class."""
        super().__init__()
        self.members, self.temperature = F.one_hot(tasks.unique(return_inverse=True)[1]).float(), temperature

    def loss(self, step: Step, loss: Tensor) -> Tensor:
        squares = step.scores.square() @ sent(self.members, step.scores.device)
        # A new row of the head starts at zero, where a norm has no gradient and dividing by it has no bound.
        norms = (squares + 1e-12).sqrt().mean(1, keepdim=True).clamp(min=0.1)
        logits = contest(step.scores / (self.temperature * norms), step.labels, step.task.heads)
        step.losses = F.cross_entropy(logits, step.labels, reduction="none")
        return step.losses @ step.shares


class Slca(Method):
    """Slow learner with classifier alignment: tune the backbone gently, then retrain the head on Gaussian features.

    Zhang and others, 2023, for a pretrained backbone. The loss sees the task's own classes alone. Each class then
    leaves the mean and covariance of its features, and a copy of the head is trained on draws from all of them. That
    copy predicts, and the next task goes on from the other. The covariance's added 1e-4 is relative to the features'
    mean square, and a class that comes back gains a second Gaussian. It stores no example.
    """

    sections: ClassVar[tuple[type[Section], ...]] = (TrainSpec, GeneratorSpec, AlignSpec)
    defaults: ClassVar[dict[str, Any]] = {
        "train.epochs": 20,
        "train.batch_size": 128,
        "train.optimiser": "sgd",
        "train.lr": 1e-4,
        "train.head_lr": 1e-2,
        "train.weight_decay": 5e-4,
        "train.schedule": "milestones",
        "train.milestones": 0.9,
        "train.drop": 0.1,
        "generator.components": "unset",
    }

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.generators, self.unaligned = Generators(recipe[GeneratorSpec]), Shelf()

    def head(self, width: int) -> Head:
        return Linear(width)

    def grow(self, net: Net, task: Task) -> None:
        assign(net.head, self.unaligned.tensors())
        super().grow(net, task)

    def regroup(self, net: Net, regrouping: Regrouping) -> None:
        self.generators.regroup(regrouping)
        net.regroup_copy(self.unaligned, regrouping, prefix="")
        super().regroup(net, regrouping)

    def plan(self, net: Net, task: Task) -> list[Stage]:
        stages = [*self.learning(net, task), Do("gaussians", "consolidate", self._remember)]
        return [*stages, self._alignment(net, task)] if task.index else stages

    def learning(self, net: Net, task: Task) -> list[Stage]:
        return [Fit("train", "learn", self.recipe[TrainSpec], (Among(net, _own(net, task)),))]

    def _remember(self, net: Net, task: Task) -> None:
        self.generators.fit(net.all_features(task.train), task.train.labels, task.index, net.classes)
        self.unaligned.put(floats(net.head))

    def _alignment(self, net: Net, task: Task) -> Fit:
        spec, (labels, tasks, _) = self.recipe[AlignSpec], self.generators.entries.cpu().T
        first_tasks = torch.full((len(net.classes),), task.index).scatter_reduce(0, labels, tasks, "amin")
        counts = torch.zeros_like(first_tasks)
        counts[torch.cat([labels, task.train.labels])] = self.generators.spec.draws
        scales = torch.linspace(spec.oldest, 1, task.index + 2)[1:]
        feed = Feed(partial(self.generators.draw, counts, scales), torch.arange(len(counts)).repeat_interleave(counts))
        train = TrainSpec(epochs=spec.epochs, batch_size=256, optimiser="sgd", head_lr=spec.lr, weight_decay=5e-4)
        return feed.stage("align", "consolidate", train, NormalisedLogits(first_tasks, spec.temperature))


class Cofima(Slca):
    """slca, with each task's model merged into the last one by their Fisher values before the Gaussians are taken.

    Marouf, Roy, Tartaglione and Lathuilière, 2024. A weight moves a F / (a F + (1 - a) F') of the way to its new value,
    where a is cofima.share, F is this task's Fisher value and F' the last task's. As in the authors' code, those are
    squared gradients of whole batches, capped at 1e-4. New rows of the head are kept as they were trained.
    """

    sections = (*Slca.sections, CofimaSpec)

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.previous, self.fisher = Shelf(), Shelf()

    def grow(self, net: Net, task: Task) -> None:
        super().grow(net, task)
        if task.index:
            self.previous.put(
                {name: x[: task.known] if name.startswith("head.") else x for name, x in floats(net).items()}
            )

    def regroup(self, net: Net, regrouping: Regrouping) -> None:
        net.regroup_copy(self.fisher, regrouping.plain)
        super().regroup(net, regrouping)

    def learning(self, net: Net, task: Task) -> list[Stage]:
        return [*super().learning(net, task), Do("merge", "refine", self._merge)]

    def _merge(self, net: Net, task: Task) -> None:
        spec, batch = self.recipe[CofimaSpec], self.recipe[TrainSpec].batch_size
        own = others(net, _own(net, task)).long()
        found = fisher_by_name(net, task.train.sample(spec.examples), "batch-empirical", batch, own)
        now = {name: fitted(found, name, x).clamp(max=COFIMA_CAP) for name, x in floats(net).items()}
        if task.index:
            before = self.fisher.tensors()
            shares = {name: weighted_share(fitted(before, name, x), x, spec.share) for name, x in now.items()}
            merge(self, net, task, self.previous.tensors(), shares, "cofima")
        self.previous.clear()
        self.fisher.put(now)


def _own(net: Net, task: Task) -> Tensor:
    """The positions of the task's classes."""
    return torch.tensor([place for place, name in enumerate(net.classes) if name in task.classes], dtype=torch.long)
