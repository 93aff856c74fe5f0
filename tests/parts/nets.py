"""Small nets and steps for the tests of parts."""

import torch

from perdure.core.net import Net
from perdure.core.part import Step
from perdure.core.task import Examples, Task
from perdure.nets import backbones
from perdure.nets.heads import Linear
from perdure.settings.spec import TrainSpec


def make_net(backbone="small-mlp", classes=4, kind="vector", size=5):
    torch.manual_seed(0)
    _, built = backbones.create(backbone, kind, size)
    net = Net(built, Linear(built.width), precision="float32")
    net.grow(map(str, range(classes)))
    torch.nn.init.normal_(net.head.weight, std=0.3)
    return net.eval()


def make_task(labels, index=0, known=0, heads=None, inputs=None):
    labels = torch.as_tensor(labels)
    train = Examples(torch.randn(len(labels), 5) if inputs is None else inputs, labels)
    return Task(index, tuple(map(str, labels.unique().tolist())), train, train.take(labels[:0]), known, heads)


def make_step(net, task, *parts, epoch=0, **train):
    """The whole task as one batch, after the parts have changed it."""
    rows = torch.arange(len(task.train))
    inputs, shares = task.train.inputs[rows], torch.full((len(rows),), 1 / len(rows))
    step = Step(net, task, TrainSpec(**train), parts, epoch, rows, rows[:0], inputs, task.train.labels, shares)
    for part in parts:
        part.batch(step)
    return step
