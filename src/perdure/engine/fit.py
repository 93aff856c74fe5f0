"""The one training loop."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from perdure import progress
from perdure.core.net import Net
from perdure.core.part import Step
from perdure.core.stage import Fit
from perdure.core.streams import stream
from perdure.core.task import Task
from perdure.errors import DivergedError
from perdure.settings.spec import TrainSpec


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
    train, examples = stage.train, task.train if stage.examples is None else stage.examples
    if not len(examples):
        return
    count = len(examples) + stage.rehearsed
    # Batches of nearly equal size, so that 33 examples at 32 never leave one alone.
    batches = math.ceil(count / train.batch_size)
    optimiser = _optimiser(net, stage)
    if resume:
        optimiser.load_state_dict(optimiser.state_dict() | {"state": resume.optimiser})
    rates, first = [group["lr"] for group in optimiser.param_groups], resume.epochs if resume else 0
    _start_training(net, stage, smallest_batch=count // batches)
    with progress.bar("Training", (train.epochs - first) * count) as advance:
        for epoch in range(first, train.epochs):
            total = torch.zeros((), device=net.device)
            with stream(seed, task.index, stage.name, epoch):
                for done, drawn in enumerate(torch.randperm(count).tensor_split(batches), epoch * batches):
                    for group, rate in zip(optimiser.param_groups, rates, strict=True):
                        group["lr"] = rate * _schedule(train, done, batches)
                    rows, slots = drawn[drawn < len(examples)], drawn[drawn >= len(examples)] - len(examples)
                    inputs = (examples.inputs[rows] if len(rows) else torch.empty(0)).to(net.device)
                    labels = examples.labels[rows].to(net.device)
                    shares = torch.full((len(rows),), 1 / len(drawn), device=net.device)
                    step = Step(net, task, train, stage.parts, epoch, rows, slots, inputs, labels, shares)
                    total += _take(step, optimiser)
                    advance(len(drawn))
                for part in stage.parts:
                    part.epoch_end(step)
            if not total.isfinite():
                raise DivergedError(
                    f"The loss stopped being finite in epoch {epoch + 1} of the stage {stage.name!r}. "
                    "Lower train.lr and train.head_lr, or the strength of a penalty. No model was changed."
                )
            yield Pause(epoch + 1, optimiser.state_dict()["state"])
    net.zero_grad()
    net.eval()


def _take(step: Step, optimiser: torch.optim.Optimizer) -> Tensor:
    for part in step.parts:
        part.batch(step)
    loss = step.forward()
    optimiser.zero_grad()
    loss.backward(inputs=[weight for group in optimiser.param_groups for weight in group["params"]])
    for part in step.parts:
        part.gradient(step)
    optimiser.step()
    with torch.no_grad():
        for part in step.parts:
            part.update(step)
        for part in step.parts:
            part.observe(step)
    return loss.detach()


def _schedule(train: TrainSpec, done: int, batches: int) -> float:
    """The factor on the rates after so many steps."""
    if train.schedule == "milestones":
        return train.drop ** sum(done // batches >= max(1, round(share * train.epochs)) for share in train.milestones)
    return (1 + math.cos(math.pi * done / (train.epochs * batches))) / 2 if train.schedule == "cosine" else 1.0


def _optimiser(net: Net, stage: Fit) -> torch.optim.Optimizer:
    train = stage.train
    rates = dict(zip((net.backbone, net.head), train.rates(net.backbone.pretrained), strict=True))
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in module.parameters() if weight.requires_grad], "lr": rates[module]}
        for module in ([net.head] if stage.head_only else rates)
    ]
    if train.optimiser == "sgd":
        return torch.optim.SGD(groups, momentum=train.momentum, weight_decay=train.weight_decay, fused=True)
    kind = torch.optim.AdamW if train.optimiser == "adamw" else torch.optim.Adam
    return kind(groups, weight_decay=train.weight_decay, fused=True)


def _start_training(net: Net, stage: Fit, smallest_batch: int) -> None:
    net.train()
    net.backbone.train(not stage.head_only)
    if smallest_batch == 1:
        # One example has no batch statistics, so the running ones serve.
        for module in net.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
