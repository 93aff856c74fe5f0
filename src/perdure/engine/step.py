"""One step of continual learning: run a method's plan for a task."""

from collections.abc import Callable
from dataclasses import replace
from itertools import dropwhile

import torch
from torch import Tensor

from perdure.auditing.runs import Inside
from perdure.core.method import Method
from perdure.core.net import Net
from perdure.core.stage import Fit
from perdure.core.streams import stream
from perdure.core.task import Task
from perdure.engine.fit import fit
from perdure.engine.unknown.sample import Sample
from perdure.engine.unknown.upkeep import carry, renew
from perdure.errors import DivergedError
from perdure.ops.calibration import calibrate
from perdure.settings.spec import General

Trainer = Callable[[Fit, Net, Task, int], None]
UNTESTED_DOUBT = 0.25
"""With nothing held out, training examples set the temperature, and are given about 75% instead of certainty."""


def step(method: Method, net: Net, task: Task, train: Trainer = fit, resume_at: str | None = None) -> Tensor:
    """Learn the task, calibrate the net, and renew its test for unknown inputs. Returns its held-out scores.

    With `resume_at`, the method and the net are as they were inside the stage of that name.
    """
    seed = method.recipe[General].seed
    sample = Sample(task.train, method.frozen)
    task = replace(task, train=sample.examples)
    if not method.frozen and task.everything is None and {*range(task.known)} - {*task.held_out.labels.tolist()}:
        sample.watch(net)
    if resume_at is None:
        method.inside = Inside()
        with stream(seed, task.index, "grow"):
            method.grow(net, task)
    for stage in dropwhile(lambda stage: resume_at not in (None, stage.name), method.wrapped_plan(net, task)):
        if isinstance(stage, Fit):
            train(stage, net, task, seed)
        else:
            with stream(seed, task.index, stage.name):
                stage.action(net, task)
    if method.carried:
        carry(net, *method.carried)
        method.carried = None
    held_out = task.held_out if net.backbone.batch_statistics else net.encoded(task.held_out)
    scores = _finite(net.scores(held_out))
    if not method.keeps_temperature(net):
        _calibrate(method, net, task, scores)
    # An experiment that trains the backbone still has every class's examples, and does this once, at its end.
    if method.frozen or task.everything is None:
        renew(net, sample, held_out, method.frozen, task.given)
    return scores


def _calibrate(method: Method, net: Net, task: Task, scores: Tensor) -> None:
    if net.can_tune_on(task.held_out) or (len(scores) and not method.frozen):
        net.temperature.fill_(calibrate(scores, task.held_out.labels).temperature)
        net.tuned_on.fill_(len(scores) if len(net.classes) > 1 else 0)
    elif not (method.frozen and net.tuned_on):
        sample = task.train.take(torch.arange(min(256, len(task.train))))
        net.temperature.fill_(calibrate(_finite(net.scores(sample)), sample.labels, UNTESTED_DOUBT).temperature)


def _finite(scores: Tensor) -> Tensor:
    if not scores.isfinite().all():
        raise DivergedError("The update gave scores that are not finite. Scale the inputs down, or lower the rates.")
    return scores
