"""Variational training on Fashion-MNIST, beside the textbook loop, which draws ten sets of weights for each step.

Both start from the same posterior and take the same batches' size, rate and prior. Both are scored by the same rule on
validation images. perdure trains for as many epochs, and goes on if it has not yet reached the textbook's accuracy.
"""

import argparse
import copy
import statistics
import time
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from perdure import allocator
from perdure.core.net import Net
from perdure.core.task import Examples
from perdure.engine.fit import epochs
from perdure.engine.learner import Learner
from perdure.experiments.course import Course
from perdure.experiments.experiment import prepare, resolve
from perdure.scenarios import pool
from perdure.scenarios.spec import parse

SAMPLES, BATCH, RATE = 10, 256, 1e-3


def textbook(net: Net, inputs: Tensor, labels: Tensor, count: int) -> None:
    """The ten sets go through batched products, as in the authors' code."""
    optimiser = torch.optim.Adam(net.head.parameters(), RATE)
    for batch in (batch for _ in range(count) for batch in torch.randperm(len(labels)).split(BATCH)):
        x, divergence = inputs[batch].expand(SAMPLES, -1, -1), 0
        for depth, layer in enumerate(net.head.layers):
            mean, log_variance = layer.mean, layer.log_variance
            weights = mean + (log_variance / 2).exp() * torch.randn(SAMPLES, *mean.shape)
            x = torch.baddbmm(weights[:, None, :, -1], x.relu() if depth else x, weights[..., :-1].mT)
            divergence += (log_variance.exp() + mean.square() - log_variance - 1).sum() / 2
        optimiser.zero_grad()
        (F.cross_entropy(x.flatten(0, 1), labels[batch].repeat(SAMPLES)) + divergence / len(labels)).backward()
        optimiser.step()


def accuracy(net: Net, examples: Examples) -> float:
    return float((net.scores(examples).argmax(1) == examples.labels).float().mean())


def race(options: argparse.Namespace, seed: int) -> tuple[float, float]:
    """The ratios of the times: for equally many epochs, and to at least the textbook's accuracy."""
    benchmark, pools = parse("fashion-mnist-1"), partial(pool.load, folder=options.data)
    settings = {"method": "vcl", "seed": seed, "hidden": [256, 256], "samples": 10, "held_out": 300}
    settings |= {"train.epochs": 3 * options.epochs, "batch_size": BATCH, "lr": RATE, "schedule": "constant"}
    experiment = prepare(resolve(settings, benchmark, "reduced"), benchmark, "class", "reduced", pools)
    learner = Learner.create(experiment.recipe, "image", None, None, torch.device("cpu"))
    net, method = learner.net, learner.method
    with experiment.pool.opened(net.backbone, net.device, Path()) as inputs:
        task = Course(experiment, learner, inputs, Path()).task(0)
        features = net.all_features(task.train)
    torch.manual_seed(seed)
    method.grow(net, task)
    theirs = Net(net.backbone, copy.deepcopy(net.head), net.classes)
    torch.optim.Adam(theirs.parameters())  # the first optimiser imports a compiler, which is no part of either time
    start = time.perf_counter()
    textbook(theirs, features, task.train.labels, options.epochs)
    slow, target = time.perf_counter() - start, accuracy(theirs, task.held_out)
    seconds, marks, start = 0.0, [], time.perf_counter()
    for pause in epochs(method.objective("train", "learn", features, task.train.labels), net, task, seed):
        seconds += time.perf_counter() - start
        if pause.epochs >= options.epochs:
            marks.append((seconds, accuracy(net, task.held_out)))
            if marks[-1][1] >= target:
                break
        start = time.perf_counter()
    ours = "; ".join(f"{score:.1%} at {spent:.1f} s" for spent, score in marks)
    print(f"seed {seed}: textbook {target:.1%} at {slow:.1f} s; perdure {ours}", flush=True)
    return slow / marks[0][0], slow / seconds if marks[-1][1] >= target else 0.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    allocator.keep_freed_memory()
    results = zip(*(race(options, seed) for seed in range(options.seeds)), strict=True)
    for name, ratios in zip(("For equal epochs", "To equal accuracy"), results, strict=True):
        print(f"{name}: {statistics.median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f})")


if __name__ == "__main__":
    main()
