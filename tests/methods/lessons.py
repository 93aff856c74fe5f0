"""Methods that learn small random tasks stage by stage, so that a test can look between the stages."""

import torch
from parts.nets import make_net, make_task

from perdure.core.net import Net
from perdure.core.stage import Fit
from perdure.core.streams import stream
from perdure.engine.fit import epochs
from perdure.methods import registry

QUICK = {"train.epochs": 4, "train.optimiser": "sgd", "train.lr": 0.05, "train.batch_size": 8}


def begin(name, backbone="convnet-slim", **settings):
    method = registry.build(registry.resolve({"method": name} | QUICK | settings))
    body = make_net(backbone, kind="image", size=12).backbone
    return method, Net(body, method.head(body.width), precision="float32")


def lesson(index, labels=None, known=None):
    """Two classes of four images, unless the labels are given."""
    labels = [2 * index, 2 * index + 1] * 4 if labels is None else labels
    generator = torch.Generator().manual_seed(index)
    images = torch.randint(256, (len(labels), 3, 12, 12), dtype=torch.uint8, generator=generator)
    return make_task(labels, index, 2 * index if known is None else known, inputs=images)


def weights(net):
    return {name: weight.detach().clone() for name, weight in net.named_parameters()}


def follow(method, net, task, until=None):
    """The weights after each stage and each (stage, epoch). With `until`, that stage instead, before it runs."""
    trail = {}
    with stream(0, task.index):
        method.grow(net, task)
    for stage in method.wrapped_plan(net, task):
        if stage.name == until:
            return stage
        if isinstance(stage, Fit):
            trail |= {(stage.name, pause.epochs): weights(net) for pause in epochs(stage, net, task, 0)}
        else:
            with stream(0, task.index, stage.name):
                stage.action(net, task)
        trail[stage.name] = weights(net)
    return trail


def flat(tensors, prefix="backbone."):
    return torch.cat([tensors[name].flatten() for name in sorted(tensors) if name.startswith(prefix)])
