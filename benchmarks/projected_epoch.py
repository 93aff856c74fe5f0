"""An epoch of GPM's projected training on AlexNet, beside the textbook form, from the same weights and bases.

The textbook form is float32, multiplies each gradient by a dense d x d matrix, and scores the training set once more
after each epoch, as the authors' code does. Both sides score the validation examples.
"""

import argparse
import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from perdure import allocator
from perdure.core.net import Net
from perdure.core.task import Examples, Task
from perdure.engine.fit import epochs
from perdure.engine.learner import Learner
from perdure.engine.step import step
from perdure.experiments.course import Course
from perdure.experiments.experiment import prepare, resolve
from perdure.scenarios import pool
from perdure.scenarios.spec import parse


def textbook_net(net: Net) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs, kernel, share in ((3, 64, 4, 0.2), (64, 128, 3, 0.2), (128, 256, 2, 0.5)):
        layers += [nn.Conv2d(inputs, outputs, kernel, bias=False), nn.BatchNorm2d(outputs, track_running_stats=False)]
        layers += [nn.ReLU(), nn.Dropout(share), nn.MaxPool2d(2)]
    layers.append(nn.Flatten())
    for inputs in (1024, 2048):
        layers += [nn.Linear(inputs, 2048, bias=False), nn.BatchNorm1d(2048, track_running_stats=False)]
        layers += [nn.ReLU(), nn.Dropout(0.5)]
    body = nn.Sequential(*layers)
    for theirs, ours in zip(body.parameters(), net.backbone.parameters(), strict=True):
        theirs.data.copy_(ours)
    head = nn.Linear(2048, 10, bias=False)
    nn.init.zeros_(head.weight)
    return nn.Sequential(body, head).to(net.device)


def textbook_epochs(net: Net, task: Task, bases: list[Tensor], rate: float) -> Iterator[float]:
    """The validation loss after each."""

    def tensors(examples: Examples) -> tuple[Tensor, Tensor]:
        images = net.backbone.normalise(examples.inputs[torch.arange(len(examples))])
        return images.contiguous(), (examples.labels - task.known).to(net.device)

    @torch.no_grad()
    def loss(images: Tensor, labels: Tensor) -> float:
        batches = torch.randperm(len(labels)).split(64)
        return sum(float(F.cross_entropy(model(images[b]), labels[b])) * len(b) for b in batches) / len(labels)

    model, (images, labels), validation = textbook_net(net), tensors(task.train), tensors(task.validation)
    matrices, optimiser = [basis @ basis.T for basis in bases], torch.optim.SGD(model.parameters(), rate)
    yield 0.0
    while True:
        model.train()
        for batch in torch.randperm(len(labels)).split(64):
            optimiser.zero_grad()
            F.cross_entropy(model(images[batch]), labels[batch]).backward()
            remaining = iter(matrices)
            for weight in model[0].parameters():
                if weight.ndim == 1:
                    weight.grad.zero_()
                else:
                    weight.grad -= (weight.grad.flatten(1) @ next(remaining)).view_as(weight)
            optimiser.step()
        model.eval()
        loss(images, labels)
        yield loss(*validation)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--tasks", type=int, default=4, help="learned first, for two epochs each, to fill the bases")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--precision", default="auto")
    options = parser.parse_args()
    allocator.keep_freed_memory()
    benchmark, settings = parse("cifar100-10"), {"method": "gpm", "train.epochs": 2, "precision": options.precision}
    pools = partial(pool.load, folder=options.data)
    experiment = prepare(resolve(settings, benchmark, "paper"), benchmark, "task", "paper", pools)
    learner = Learner.create(experiment.recipe, "image", None, None, options.device)
    net, method = learner.net, learner.method
    with experiment.pool.opened(net.backbone, options.device, Path()) as inputs:
        course = Course(experiment, learner, inputs, Path())
        for index in range(options.tasks):
            step(method, net, course.task(index))
        task = course.task(options.tasks)
        method.grow(net, task)
        stage = method.projected(net, task)
        stage = replace(stage, train=stage.train.model_copy(update={"epochs": options.rounds + 1}))
        bases = [method.spaces[f"backbone.{space.layer}"] for space in method.inside.spaces]
        theirs = textbook_epochs(net, task, bases, stage.train.lr)
        next(theirs)
        ours, ratios = epochs(stage, net, task, 0), []
        for number in range(options.rounds + 1):
            start = time.perf_counter()
            their_loss = next(theirs)
            middle = time.perf_counter()
            next(ours)
            slow, fast = middle - start, time.perf_counter() - middle
            ratios += [slow / fast] if number else []
            our_loss = net.loss(task.validation, task.heads)
            print(f"{fast:.2f} s against {slow:.2f} s; validation loss {our_loss:.3f} against {their_loss:.3f}")
    print(f"After the first epoch: {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
