"""Measuring drift: look at the net before a task, and again after it."""

import math
from collections import defaultdict

import torch
from torch import Tensor, nn

from perdure.auditing.drift import STILL, Drift
from perdure.core.method import Method
from perdure.core.net import Net
from perdure.core.state import Shelf
from perdure.core.task import Examples
from perdure.nets.adapted import Adapted
from perdure.ops.ball import distance, length
from perdure.ops.likeness import SKETCH, cosines, gram, sketch

WITNESSES = 128
"""CKA is taken on at most so many examples."""
MOST_EARLIER = 100
"""A task is compared with at most so many before it."""


def witnesses(examples: Examples) -> Examples:
    """Evenly spaced, since examples come sorted by class."""
    return examples.take(
        torch.linspace(0, len(examples) - 1, min(WITNESSES, len(examples)), dtype=torch.float64).long()
    )


class Gauge(nn.Module):
    """Its state is all in buffers, so a run's checkpoint can hold it."""

    origin: Tensor
    """The sketch of the weights that the task's training starts from."""
    updates: Tensor
    """The sketch of each earlier update."""
    grams: Tensor
    """The witnesses' Gram matrix under each earlier model."""

    def __init__(self) -> None:
        super().__init__()
        self.before = Shelf()
        self.register_buffer("origin", torch.empty(0))
        self.register_buffer("updates", torch.empty(0, SKETCH))
        self.register_buffer("grams", torch.empty(0))

    def start(self, method: Method, net: Net, index: int, examples: Examples | None) -> None:
        """`examples` are the witnesses, where the gauge has not yet seen what the net makes of them."""
        if not method.moves(net, index):
            return
        self.before.put(weights := _weights(net))
        origin = method.origin()
        self.origin = sketch({name: origin.get(name, weight) for name, weight in weights.items()})
        if examples:
            self.grams = _gram(net, examples)

    def finish(self, method: Method, net: Net, index: int, examples: Examples) -> Drift:
        """The first task's update comes from weights that know no class, so no later one is compared with it."""
        if not method.moves(net, index):
            return STILL
        moved, sizes = defaultdict(list), defaultdict(list)
        for name, weight in (weights := _weights(net)).items():
            layer, before = name.removeprefix("backbone.").rsplit(".", 1)[0], self.before[name]
            moved[layer].append(distance([weight.cpu()], [before]))
            sizes[layer].append(length([before]))
        total, size = (math.hypot(*(x for each in lists.values() for x in each)) for lists in (moved, sizes))
        update, now = sketch(weights) - self.origin, _gram(net, examples)
        drift = Drift(
            distance=total,
            relative=total / (size or 1),
            layers={k: round(math.hypot(*x) / (math.hypot(*sizes[k]) or 1), 6) for k, x in moved.items() if any(x)},
            cosines=cosines(self.updates, update),
            cka=cosines(self.grams, now[0]) if len(self.grams) else [],
            bound=method.inside.bound,
        )
        self.before.clear()
        self.grams = torch.cat([self.grams, now])[-MOST_EARLIER:]
        if index:
            self.updates = torch.cat([self.updates, update[None]])[-MOST_EARLIER:]
        return drift


def _weights(net: Net) -> dict[str, Tensor]:
    if isinstance(net.head, Adapted):
        return {f"backbone.{name}": weight for name, weight in net.head.weights(net.backbone).items()}
    weights = dict(net.backbone.named_parameters(prefix="backbone"))
    trained = any(weight.requires_grad for weight in weights.values())
    return {name: weight.detach() for name, weight in weights.items() if weight.requires_grad or not trained}


def _gram(net: Net, examples: Examples) -> Tensor:
    return gram(net.all_features(examples))[None]
