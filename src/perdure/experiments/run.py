"""A run: the engine's step for each task in turn, measured, and able to go on after a kill."""

import hashlib
import json
import time
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

import numpy as np
import torch
from torch import nn

from perdure import progress
from perdure.auditing.logits import Logits, accuracy
from perdure.auditing.runs import Cost, Epoch
from perdure.core import ranks
from perdure.core.net import Net
from perdure.core.stage import Fit
from perdure.core.state import dump
from perdure.core.task import Task
from perdure.engine.fit import Pause, epochs
from perdure.engine.gauge import Gauge, witnesses
from perdure.engine.learner import Learner
from perdure.engine.step import step
from perdure.experiments import checkpoint, torchrun
from perdure.experiments.checkpoint import Optimiser, Position
from perdure.experiments.course import Course
from perdure.experiments.experiment import Experiment
from perdure.experiments.folders import Unwritten, claimed
from perdure.experiments.meter import Meter
from perdure.experiments.publishing import publish
from perdure.files import atomic
from perdure.nets.adapted import Adapted
from perdure.scenarios.spec import BenchmarkSpec
from perdure.store.runs import CHECKPOINT, MODEL, RunFolder, TaskRecord

SECONDS_BETWEEN_CHECKPOINTS = 10.0
WORK_PER_SAVE = 30
"""A large state is saved less often, so that saving takes one part in so many of the time."""


def conduct(
    experiment: Experiment,
    out: Path,
    device: torch.device,
    module: nn.Module | None = None,
    shared: Path | None = None,
    every_epoch: bool = False,
) -> None:
    """Finish the run in `out`. Runs that name the same `shared` folder train a first task that they share once.

    With `every_epoch`, no checkpoint is skipped to save time.
    """
    learner = Learner.create(experiment.recipe, experiment.pool.kind, None, module, device)
    with nullcontext(Unwritten(out)) if ranks.rank else claimed(out, experiment.setup) as folder:
        torchrun.check_shared(out)
        if not (out / MODEL).exists():
            with experiment.pool.opened(learner.net.backbone, device, out) as inputs:
                torchrun.note_dropout(learner, inputs)
                _Run(experiment, learner, Course(experiment, learner, inputs, out), folder, shared).finish(every_epoch)


class _Run:
    def __init__(
        self, experiment: Experiment, learner: Learner, course: Course, folder: RunFolder, shared: Path | None
    ) -> None:
        self.experiment, self.learner, self.course, self.folder, self.shared = (
            experiment,
            learner,
            course,
            folder,
            shared,
        )
        self.net, self.method = learner.net, learner.method
        self.gauge = Gauge()
        # An adapted head holds all that changes, and its backbone can be twenty times as large.
        changing = self.net.head if isinstance(self.net.head, Adapted) else self.net
        self.state = nn.ModuleDict({"net": changing, "method": self.method, "gauge": self.gauge})
        self.start, self.optimiser = Position(), Optimiser()
        self.epochs: list[Epoch] = []
        if self.method.moves(self.net, 0):
            import_module("torch._dynamo")  # the first optimiser imports it, which is no part of a method's time
        self.meter, self.next_save = Meter(self.net.device), time.monotonic() + SECONDS_BETWEEN_CHECKPOINTS

    def finish(self, every_epoch: bool) -> None:
        self.every_epoch = every_epoch
        setup, scored = self.experiment.setup, self.experiment.curriculum.scored
        if (path := self.folder.path / CHECKPOINT).exists():
            self.start, self.optimiser = checkpoint.load(path, self.state)
            self.net.classes = list(self.start.classes)
            self.method.inside, self.method.choices = self.start.inside or self.method.inside, [*self.start.choices]
            progress.note(f"Resuming at task {self.start.task + 1} of {setup.tasks}, epoch {self.start.epoch + 1}.")
        else:
            if self.experiment.recipe[BenchmarkSpec].all_outputs:
                self.net.grow(setup.classes)
            self.folder.write_array("examples", np.stack([scored.labels, scored.tasks]))
            self.folder.write_array("untrained", self.course.logits())
        for index in range(self.start.task, setup.tasks):
            logits = self._learn(self.course.task(index))
            self.start = Position(task=index + 1, classes=tuple(self.net.classes))
            if index + 1 < setup.tasks:
                self._save(self.start, {})
        self.course.set_threshold()
        if not ranks.rank:
            publish(self.folder.path / MODEL, self.learner, self.experiment, logits, self.course.inputs)

    def _learn(self, task: Task) -> np.ndarray:
        if self.start.stage is None:
            self.gauge.start(self.method, self.net, task.index, None)
        self.meter, self.epochs = (
            Meter(self.net.device, self.start.seconds, self.start.peak_bytes),
            [*self.start.epochs],
        )
        step(self.method, self.net, task, self._train, self.start.stage)
        # The model will have no probe, so after the last task the method may remember what was held out.
        held, none = task.held_out, task.held_out.take(torch.arange(0))
        self.method.absorb(self.net, *((none, held) if task.index + 1 == self.experiment.setup.tasks else (held, none)))
        stored = sum(tensor.nbytes for part in (self.net, self.method) for tensor in part.state_dict().values())
        cost = Cost(seconds=self.meter.seconds, peak_bytes=self.meter.peak_bytes or None, stored_bytes=stored)
        logits = self.course.logits()
        self.method.inside.doubt = self.course.doubt(task.index)
        drift = self.gauge.finish(self.method, self.net, task.index, witnesses(self.course.first_examples))
        record = TaskRecord(cost=cost, epochs=tuple(self.epochs), inside=self.method.inside, drift=drift)
        self.folder.write_task(task.index, logits, record)
        self._tell(task.index, logits, cost)
        return logits

    def _train(self, stage: Fit, net: Net, task: Task, seed: int) -> None:
        resumed = Pause(self.start.epoch, self.optimiser) if stage.name == self.start.stage else None
        cached = None if resumed else self._shared_file(stage, task)
        if cached and cached.exists():
            position, _ = checkpoint.load(cached, net)
            self.epochs += position.epochs
            self.meter.credit(position.seconds)
            return
        before, watched = self.meter.seconds, len(self.epochs)
        for pause in epochs(stage, net, task, seed, resumed):
            with self.meter.paused() as seconds:
                self.epochs += self.course.watch(task, stage.name, pause.epochs)
                if pause.epochs == 1 and stage.phase == "learn" and task.index:
                    self.folder.write_array(f"{task.index}-first-epoch", self.course.logits(task.index))
                position = Position(
                    task=task.index,
                    stage=stage.name,
                    epoch=pause.epochs,
                    classes=tuple(net.classes),
                    seconds=seconds,
                    peak_bytes=self.meter.peak_bytes,
                    epochs=tuple(self.epochs),
                    inside=self.method.inside,
                    choices=tuple(self.method.choices),
                )
                self._save(position, pause.optimiser)
        if cached:
            with self.meter.paused() as seconds:
                atomic.make_folder(cached.parent)
                checkpoint.save(
                    cached, net, Position(seconds=seconds - before, epochs=tuple(self.epochs[watched:])), {}
                )

    def _shared_file(self, stage: Fit, task: Task) -> Path | None:
        """Where its parts vouch for it, a first task's stage depends on the net, the data and these settings alone."""
        signatures = [part.signature for part in stage.parts]
        plain = None not in signatures and stage.examples is None and not stage.rehearsed
        if not self.shared or task.index or not plain:
            return None
        setup, settings = self.experiment.setup, self.experiment.setup.settings
        cause = [
            setup.model_dump(exclude={"method", "preset", "settings"}),
            {
                key: settings[key]
                for key in settings
                if key.startswith(("benchmark.", "backbone", "image", "precision"))
            },
            (stage.name, stage.head_only, sorted(stage.frozen), stage.keep_best, signatures),
            (stage.train.model_dump(), self.net.device.type),
        ]
        return self.shared / f"{hashlib.sha256(json.dumps(cause).encode() + dump(self.net)).hexdigest()}.safetensors"

    def _save(self, position: Position, optimiser: Optimiser) -> None:
        if not ranks.rank and ((began := time.monotonic()) >= self.next_save or self.every_epoch):
            checkpoint.save(self.folder.path / CHECKPOINT, self.state, position, optimiser)
            now = time.monotonic()
            self.next_save = now + max(SECONDS_BETWEEN_CHECKPOINTS, WORK_PER_SAVE * (now - began))

    def _tell(self, index: int, logits: np.ndarray, cost: Cost) -> None:
        setup, scored = self.experiment.setup, self.experiment.curriculum.scored
        run, hits = Logits([logits], scored.labels, np.array(setup.class_tasks), scored.tasks), 0.0
        for task in range(index + 1):
            rows = scored.tasks == task
            hits += rows.sum() * accuracy(logits[rows], scored.labels[rows], run.competing(setup.space, index, task))
        share = hits / (scored.tasks <= index).sum()
        progress.note(f"Task {index + 1} of {setup.tasks}: {share:.1%} on the tasks so far, {cost.seconds:.1f} s.")
