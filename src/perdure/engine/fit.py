"""The one training loop."""

import inspect
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from perdure import progress
from perdure.core.net import BatchNorm, Net
from perdure.core.part import Step
from perdure.core.stage import Fit
from perdure.core.streams import stream
from perdure.core.task import Task
from perdure.engine.parallel import Forward, forward_for
from perdure.engine.plateau import Plateau
from perdure.errors import DivergedError
from perdure.settings.spec import TrainSpec

PLATEAU = -1
"""Where the plateau schedule's state stands among the optimiser's."""


class Pause(NamedTuple):
    """A stage between two epochs. With the net and the method, it is all that going on needs."""

    epochs: int
    """How many are done."""
    optimiser: dict[int, dict[str, Tensor]]


def fit(stage: Fit, net: Net, task: Task, seed: int) -> None:
    for _ in epochs(stage, net, task, seed):
        pass


def epochs(stage: Fit, net: Net, task: Task, seed: int, resume: Pause | None = None) -> Iterator[Pause]:
    """Train, and pause after each epoch."""
    train, examples = stage.train, stage.data(task)
    if not len(examples):
        return
    stage = replace(stage, examples=examples)
    count, batches = len(examples) + stage.rehearsed, stage.batches(task)
    optimiser = _optimiser(net, stage)
    forward = forward_for(optimiser)
    saved = dict(resume.optimiser) if resume else {}
    plateau = Plateau(train, saved.pop(PLATEAU, {}))
    if resume:
        optimiser.load_state_dict(optimiser.state_dict() | {"state": saved})
    rates, first = [group["lr"] for group in optimiser.param_groups], resume.epochs if resume else 0
    _start_training(net, stage, smallest_batch=count // batches)
    with progress.bar("Training", (train.epochs - first) * count) as advance:
        for epoch in range(first, train.epochs):
            if plateau.over:
                break
            total = torch.zeros((), device=net.device)
            with stream(seed, task.index, stage.name, epoch):
                for done, step in enumerate(stage.steps(net, task, epoch), epoch * batches):
                    for group, rate in zip(optimiser.param_groups, rates, strict=True):
                        group["lr"] = rate * plateau.factor * _schedule(train, done, batches)
                    total += _take(step, forward, optimiser)
                    advance(step.drawn)
                for part in stage.parts:
                    part.epoch_end(step)
            if not total.isfinite():
                raise DivergedError(
                    f"The loss stopped being finite in epoch {epoch + 1} of the stage {stage.name!r}. "
                    "Lower train.lr and train.head_lr, or the strength of a penalty. No model was changed."
                )
            state = optimiser.state_dict()["state"]
            if train.schedule == "plateau":
                if task.validation:
                    plateau.observe(net.loss(task.validation, task.heads), net if stage.keep_best else None)
                else:
                    plateau.observe(float(total), None)
                state |= {PLATEAU: plateau.state()}
            yield Pause(epoch + 1, state)
    plateau.restore_best(net)
    net.zero_grad()
    net.eval()


def _take(step: Step, forward: Forward, optimiser: torch.optim.Optimizer) -> Tensor:
    step.optimiser = optimiser
    loss = forward(step)
    weights = [weight for group in optimiser.param_groups for weight in group["params"]]
    # The optimiser's own zero_grad does the same, behind wrappers that take a tenth of a small network's step.
    for weight in weights:
        weight.grad = None
    loss.backward(inputs=weights)
    for part in step.parts:
        part.gradient(step)
    with torch.no_grad():
        _unwrapped(type(optimiser).step)(optimiser)
        for part in step.parts:
            part.update(step)
        for part in step.parts:
            part.observe(step)
    return loss.detach()


@cache
def _unwrapped(step: Callable[..., object]) -> Callable[..., object]:
    """Without torch's wrappers for the profiler and for hooks, which take a twentieth of a small network's step."""
    return inspect.unwrap(step)


def _schedule(train: TrainSpec, done: int, batches: int) -> float:
    """The factor on the rates after so many steps."""
    if train.schedule == "milestones":
        return train.drop ** sum(done // batches >= max(1, round(share * train.epochs)) for share in train.milestones)
    return (1 + math.cos(math.pi * done / (train.epochs * batches))) / 2 if train.schedule == "cosine" else 1.0


def _optimiser(net: Net, stage: Fit) -> torch.optim.Optimizer:
    train = stage.train
    rate, head_rate = train.rates(net.backbone.pretrained)
    backbone: dict[str, Any] = {"params": [], "lr": rate}
    norms: dict[str, Any] = {"params": [], "lr": train.norm_lr}
    head: dict[str, Any] = {
        "params": [],
        "lr": head_rate,
        "weight_decay": train.weight_decay * train.decay_head,
    }
    apart = net.norm_weights() if train.norm_lr else set()
    for name, weight in net.named_parameters():
        group = head if name.startswith("head.") else norms if name in apart else backbone
        if weight.requires_grad and name not in stage.frozen and (group is head or not stage.head_only):
            group["params"].append(weight)
    if not norms["params"] and (head_rate, head["weight_decay"]) == (rate, train.weight_decay):
        # Each group costs a call of the fused kernel.
        backbone["params"], head["params"] = backbone["params"] + head["params"], []
    groups = [group for group in (backbone, norms, head) if group["params"]]
    if train.optimiser == "sgd":
        return torch.optim.SGD(groups, momentum=train.momentum, weight_decay=train.weight_decay, fused=True)
    kind = torch.optim.AdamW if train.optimiser == "adamw" else torch.optim.Adam
    return kind(groups, weight_decay=train.weight_decay, fused=True)


def _start_training(net: Net, stage: Fit, smallest_batch: int) -> None:
    net.train()
    net.backbone.train(stage.moves_statistics or not stage.head_only)
    # One example has no batch statistics, so the running ones serve.
    moving = stage.trained_norms(net) if smallest_batch > 1 else []
    for layer in net.modules():
        if isinstance(layer, BatchNorm) and layer not in moving:
            layer.eval()
