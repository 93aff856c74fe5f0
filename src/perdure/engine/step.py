"""One step of continual learning: run a method's plan for a task."""

import torch
from torch import Tensor

from perdure.core.method import Method
from perdure.core.net import Net
from perdure.core.stage import Fit
from perdure.core.streams import stream
from perdure.core.task import Task
from perdure.engine.fit import fit
from perdure.errors import PerdureError
from perdure.ops.calibration import calibrate
from perdure.settings.spec import General

UNTESTED_DOUBT = 0.25
"""With nothing held out, training examples set the temperature, and are given about 75% instead of certainty."""


def step(method: Method, net: Net, task: Task) -> Tensor:
    """Learn the task and calibrate the net. Returns its (examples, classes) scores on the held-out examples."""
    seed = method.recipe[General].seed
    with stream(seed, task.index, "grow"):
        method.grow(net, task)
    for stage in method.plan(net, task):
        if isinstance(stage, Fit):
            fit(stage, net, task, seed)
        else:
            with stream(seed, task.index, stage.name):
                stage.action(net, task)
    tested = len(task.held_out) > 0
    sample = task.held_out if tested else task.train.take(torch.arange(min(256, len(task.train))))
    scores = net.scores(sample)
    if not scores.isfinite().all():
        raise PerdureError("The update gave scores that are not finite. Scale the inputs down, or lower the rates.")
    net.temperature.fill_(calibrate(scores, sample.labels, None if tested else UNTESTED_DOUBT).temperature)
    return scores if tested else scores[:0]
