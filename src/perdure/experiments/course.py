"""An experiment's tasks as the engine takes them, and the measurements that are made between them."""

from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from perdure.auditing.doubt import Doubt
from perdure.auditing.logits import Logits, accuracy, chance, measures
from perdure.auditing.runs import Epoch
from perdure.core.net import ENOUGH_EXAMPLES
from perdure.core.task import Examples, Inputs, Task
from perdure.datasets.cache import cache_folder
from perdure.engine.learner import Learner
from perdure.engine.unknown.sample import Sample
from perdure.engine.unknown.upkeep import renew
from perdure.experiments.experiment import Experiment
from perdure.experiments.seen_before import seen_before
from perdure.methods.merging.experts import Experts
from perdure.nets.clip import Clip
from perdure.nets.prefix import Prefixed
from perdure.parts.experts import adapted
from perdure.scenarios.curriculum import Portion
from perdure.scenarios.inputs import Permuted
from perdure.scenarios.spec import OWN_DATA, BenchmarkSpec


class Course:
    def __init__(self, experiment: Experiment, learner: Learner, inputs: Inputs, scratch: Path) -> None:
        self.curriculum, self.setup = experiment.curriculum, experiment.setup
        self.net, self.method, self.frozen = learner.net, learner.method, learner.method.frozen
        self._moves = self.method.moves(self.net, 0)
        """In the current task. Features are kept only while they cannot go stale."""
        self.inputs = Permuted(inputs, self.setup.tasks, self.setup.order) if experiment.benchmark.permuted else inputs
        self._fed: Inputs = self.inputs
        if isinstance(learner.method, Experts):
            self._prepare(learner.method, experiment)
        elif self._moves:
            self._fed = self.method.fed(self.net, self.inputs, scratch, self._shared(experiment))
        elif isinstance(self.net.backbone, Clip):
            # As a control beside the merging methods, it shares their cache.
            self._cache(experiment, len(self.net.backbone.blocks))

    @property
    def first_examples(self) -> Examples:
        return self._examples(self.curriculum.train.where(self.curriculum.train.tasks == 0))

    def task(self, index: int) -> Task:
        if self._moves != (moves := self.method.moves(self.net, index)):
            self._moves = moves
            for name in ("_scored", "_held_out"):
                vars(self).pop(name, None)
        curriculum, train = self.curriculum, self.curriculum.train
        owners = torch.tensor(curriculum.class_tasks, device=self.net.device)
        outputs = max(len(self.net.classes), int((owners <= index).sum()))
        return Task(
            index,
            curriculum.classes_of(index),
            self._examples(train.where(train.tasks == index)),
            self._held_out.take(_places(curriculum.held_out.tasks <= index)),
            known=int((owners < index).sum()),
            heads=owners[:outputs] if self.setup.scenario == "task" else None,
            everything=self._examples(train.where(train.tasks <= index)),
            validation=self._held_out.take(_places(curriculum.held_out.tasks == index)),
        )

    def logits(self, task: int | None = None) -> np.ndarray:
        """For the scored examples, or one task's. A class with no output yet, and each of its examples, has -inf."""
        scored, outputs = self.curriculum.scored, len(self.net.classes)
        rows = np.flatnonzero(scored.tasks >= 0 if task is None else scored.tasks == task)
        logits = np.full((len(rows), len(self.setup.classes)), -np.inf, np.float32)
        # Where a batch's statistics count, its examples may come from one task only if the task id is given.
        apart = self.setup.scenario == "task" and self.net.backbone.batch_statistics
        groups = np.where(scored.labels[rows] < outputs, scored.tasks[rows] * apart, -1)
        for group in np.unique(groups[groups >= 0]):
            answerable = groups == group
            scores = self.net.scores(self._scored.take(torch.from_numpy(rows[answerable])))
            # A solved head's scores have no scale of their own.
            logits[answerable, :outputs] = (scores / self.net.temperature.cpu() if self.frozen else scores).numpy()
        return logits

    def accuracy(self, task: int) -> float:
        """On one task's scored examples, as the matrix's diagonal would have it."""
        scored = self.curriculum.scored
        run = Logits([], scored.labels, np.array(self.setup.class_tasks), scored.tasks)
        competing = run.competing(self.setup.space, task, task)
        return accuracy(self.logits(task), scored.labels[scored.tasks == task], competing)

    def watch(self, task: Task, stage: str, epoch: int) -> list[Epoch]:
        watched, seen = self.curriculum.watched, self.net.seen(task)
        watched = watched.where(watched.tasks <= task.index)
        if not len(watched.rows):
            return []
        each = measures(self.net.scores(self._examples(watched))[:, :seen].numpy(), watched.labels)
        means = {name: np.bincount(watched.tasks, values) / np.bincount(watched.tasks) for name, values in each.items()}
        by_task = [{name: round(float(x[index]), 4) for name, x in means.items()} for index in range(task.index + 1)]
        return [Epoch(task=task.index, stage=stage, epoch=epoch, by_task=by_task, chance=chance(seen))]

    def set_threshold(self) -> None:
        """For `unknown`, in the model that is left. With too little held out, the scored examples stand in."""
        if not self.frozen:
            known = (
                self._held_out
                if len(self._held_out) >= ENOUGH_EXAMPLES
                else self._scored.take(torch.arange(0, len(self._scored), 1 + len(self._scored) // 2000))
            )
            renew(self.net, Sample(self._examples(self.curriculum.train), frozen=False), known, frozen=False)

    def doubt(self, index: int) -> Doubt | None:
        return seen_before(self.net, self.curriculum, self._scored, self._held_out, index)

    def _prepare(self, method: Experts, experiment: Experiment) -> None:
        method.examine = self.accuracy
        method.meet(self.net, self.setup.classes if experiment.recipe[BenchmarkSpec].all_outputs else ())
        if (start := method.cached_from(self.net)) is not None:
            self._cache(experiment, start)
            self.net.backbone.chunk = adapted(self.net).chunk(self.net.backbone)

    def _cache(self, experiment: Experiment, start: int) -> None:
        self._fed = Prefixed(self.inputs, self.net, start, self._shared(experiment))

    def _shared(self, experiment: Experiment) -> Path | None:
        """What is made of a user's own images stays out of the cache."""
        published = experiment.benchmark.dataset != OWN_DATA and not experiment.benchmark.permuted
        return cache_folder().with_name("prefixes") / self.setup.data if published else None

    @cached_property
    def _scored(self) -> Examples:
        return self._reused(self.curriculum.scored)

    @cached_property
    def _held_out(self) -> Examples:
        return self._reused(self.curriculum.held_out)

    def _reused(self, portion: Portion) -> Examples:
        examples = self._examples(portion)
        return examples if self._moves else self.net.encoded(examples)

    def _examples(self, portion: Portion) -> Examples:
        return Examples.at(self._fed, torch.from_numpy(portion.rows), torch.from_numpy(portion.labels))


def _places(chosen: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.flatnonzero(chosen))
