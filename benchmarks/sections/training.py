"""A net with random images in memory, and the engine's epoch on them."""

from collections.abc import Callable
from functools import partial

import torch

from perdure.core.net import Net
from perdure.core.stage import Fit
from perdure.core.task import Examples, Task
from perdure.engine.fit import fit
from perdure.nets import backbones
from perdure.nets.heads import Linear
from perdure.settings.spec import TrainSpec

RATE, CLASSES = 0.01, 10


def images(count: int, side: int) -> torch.Tensor:
    return torch.randint(256, (count, side, side, 3), dtype=torch.uint8).permute(0, 3, 1, 2)


def new_net(name: str, side: int) -> Net:
    _, backbone = backbones.create(name, "image", side)
    net = Net(backbone, Linear(backbone.width))
    net.grow(map(str, range(CLASSES)))
    return net


def examples(count: int, side: int) -> Examples:
    return Examples(images(count, side), torch.randint(CLASSES, (count,)))


def epoch(net: Net, data: Examples, batch: int) -> Callable[[], None]:
    """Plain SGD at a constant rate."""
    train = TrainSpec(epochs=1, batch_size=batch, optimiser="sgd", lr=RATE, momentum=0, schedule="constant")
    task = Task(0, tuple(net.classes), data, data.take(torch.arange(0)))
    return partial(fit, Fit("train", "learn", train), net, task, 0)
