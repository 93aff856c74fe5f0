"""One step of continual learning: run a method's plan for a task."""

from collections.abc import Callable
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
from perdure.errors import DivergedError
from perdure.ops.calibration import calibrate
from perdure.settings.spec import General

Trainer = Callable[[Fit, Net, Task, int], None]
UNTESTED_DOUBT = 0.25
"""With nothing held out, training examples set the temperature, and are given about 75% instead of certainty."""


def step(method: Method, net: Net, task: Task, train: Trainer = fit, resume_at: str | None = None) -> Tensor:
    """Learn the task and calibrate the net. Returns its (examples, classes) scores on the held-out examples.

    With `resume_at`, the method and the net are as they were inside the stage of that name.
    """
    seed = method.recipe[General].seed
    method.inside = Inside()
    if resume_at is None:
        with stream(seed, task.index, "grow"):
            method.grow(net, task)
    for stage in dropwhile(lambda stage: resume_at not in (None, stage.name), method.wrapped_plan(net, task)):
        if isinstance(stage, Fit):
            train(stage, net, task, seed)
        else:
            with stream(seed, task.index, stage.name):
                stage.action(net, task)
    scores = _finite(net.scores(task.held_out))
    if net.can_tune_on(task.held_out) or (len(scores) and not method.frozen):
        net.temperature.fill_(calibrate(scores, task.held_out.labels).temperature)
        net.tuned_on.fill_(len(scores) if len(net.classes) > 1 else 0)
    elif not (method.frozen and net.tuned_on):
        sample = task.train.take(torch.arange(min(256, len(task.train))))
        net.temperature.fill_(calibrate(_finite(net.scores(sample)), sample.labels, UNTESTED_DOUBT).temperature)
    return scores


def _finite(scores: Tensor) -> Tensor:
    if not scores.isfinite().all():
        raise DivergedError("The update gave scores that are not finite. Scale the inputs down, or lower the rates.")
    return scores
