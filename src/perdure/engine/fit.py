"""The one training loop."""

import math
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from perdure import progress
from perdure.core.net import Net
from perdure.core.part import Part, Step
from perdure.core.stage import Fit
from perdure.core.streams import stream
from perdure.core.task import Task
from perdure.errors import PerdureError
from perdure.settings.spec import TrainSpec

PRETRAINED_RATE = 3e-5


def fit(stage: Fit, net: Net, task: Task, seed: int) -> None:
    train, examples = stage.train, task.train
    if not len(examples):
        return
    # Batches of nearly equal size, so that 33 examples at 32 never leave one alone.
    batches = math.ceil(len(examples) / train.batch_size)
    optimiser = _optimiser(net, train)
    steps = train.epochs * batches
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda done: (1 + math.cos(math.pi * done / steps)) / 2 if train.schedule == "cosine" else 1.0
    )
    _start_training(net, smallest_batch=len(examples) // batches)
    with progress.bar("Training", train.epochs * len(examples)) as advance:
        for epoch in range(train.epochs):
            total = torch.zeros((), device=net.device)
            with stream(seed, task.index, stage.name, epoch):
                for rows in torch.randperm(len(examples)).tensor_split(batches):
                    inputs, labels = examples.inputs[rows].to(net.device), examples.labels[rows].to(net.device)
                    step = Step(net, task, epoch, inputs, labels)
                    total += _take(step, stage.parts, optimiser)
                    schedule.step()
                    advance(len(rows))
                for part in stage.parts:
                    part.epoch_end(step)
            if not total.isfinite():
                raise PerdureError(
                    f"The loss stopped being finite in epoch {epoch + 1} of the stage {stage.name!r}. "
                    "Lower train.lr and train.head_lr. Nothing was changed."
                )
    net.zero_grad()
    net.eval()


def _take(step: Step, parts: tuple[Part, ...], optimiser: torch.optim.Optimizer) -> torch.Tensor:
    for part in parts:
        part.batch(step)
    step.features = step.net.features(step.inputs)
    step.scores = step.net.head(step.features)
    loss = F.cross_entropy(step.scores, step.labels)
    for part in parts:
        loss = part.loss(step, loss)
    optimiser.zero_grad()
    loss.backward()
    for part in parts:
        part.gradient(step)
    optimiser.step()
    with torch.no_grad():
        for part in parts:
            part.update(step)
        for part in parts:
            part.observe(step)
    return loss.detach()


def _optimiser(net: Net, train: TrainSpec) -> torch.optim.Optimizer:
    rate = train.lr or (PRETRAINED_RATE if net.backbone.pretrained else train.head_lr)
    groups: list[dict[str, Any]] = [
        {"params": list(net.backbone.parameters()), "lr": rate},
        {"params": list(net.head.parameters()), "lr": train.head_lr},
    ]
    if train.optimiser == "sgd":
        return torch.optim.SGD(groups, momentum=train.momentum, weight_decay=train.weight_decay)
    return torch.optim.AdamW(groups, weight_decay=train.weight_decay, fused=True)


def _start_training(net: Net, smallest_batch: int) -> None:
    net.train()
    if smallest_batch == 1:
        # One example has no batch statistics, so the running ones serve.
        for module in net.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
