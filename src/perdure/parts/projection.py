"""Keeping each layer's steps out of the directions that old inputs use."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from perdure.core.part import Part, Step
from perdure.core.task import Task
from perdure.ops.subspaces import Projector
from perdure.parts.layers import Layers
from perdure.parts.rows import KeepRows
from perdure.settings.spec import TrainSpec


class Project(Part):
    """Projects the step that the optimiser takes, since Adam's scaling and weight decay would leave the subspace.

    SGD with no weight decay only adds up gradients, so there the gradient is projected instead.
    """

    def __init__(self, layers: Layers, projector: Callable[[str], Projector]) -> None:
        super().__init__()
        self.layers, self.projector = layers, projector
        self._done: Layers = {}
        self._before: dict[str, Tensor] = {}

    def batch(self, step: Step) -> None:
        if _adds_gradients(step.train) and step.net.backbone.plain_layers:
            self._done = {name: layer for name, layer in self.layers.items() if type(layer) is nn.Linear}
            step.around.append(self._projecting_inputs())

    @torch.no_grad()
    def gradient(self, step: Step) -> None:
        for name, layer in self.layers.items():
            weight = layer.get_parameter("weight")
            if not _adds_gradients(step.train):
                self._before[name] = weight.clone()
            elif name not in self._done and weight.grad is not None:
                weight.grad.copy_(self.projector(name)(weight.grad.flatten(1)).view_as(weight))

    def update(self, step: Step) -> None:
        while self._before:
            name, before = self._before.popitem()
            weight = self.layers[name].get_parameter("weight")
            torch.add(before, self.projector(name)((weight - before).flatten(1)).view_as(weight), out=weight)

    @contextmanager
    def _projecting_inputs(self) -> Iterator[None]:
        for name, layer in self._done.items():
            layer.forward = partial(_linear, layer, partial(self.projector, name))
        try:
            yield
        finally:
            for layer in self._done.values():
                del layer.forward


def _adds_gradients(train: TrainSpec) -> bool:
    return train.optimiser == "sgd" and not train.weight_decay


def _linear(layer: Any, projector: Callable[[], Projector], inputs: Tensor) -> Tensor:
    device = inputs.device.type
    inputs = inputs.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else inputs
    outputs = _ProjectedLinear.apply(inputs, layer.weight, projector)
    return outputs if layer.bias is None else outputs + layer.bias.to(outputs.dtype)


class _ProjectedLinear(torch.autograd.Function):
    """The weight's gradient is errors' inputs, so projecting a batch's few inputs projects all of its many rows."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, projector: Callable[[], Projector]) -> Tensor:
        weight = weight.to(inputs.dtype)
        ctx.save_for_backward(inputs, weight)
        ctx.projector = projector
        return F.linear(inputs, weight)

    @staticmethod
    def backward(ctx: Any, errors: Tensor) -> tuple[Tensor | None, Tensor, None]:
        inputs, weight = ctx.saved_tensors
        projected = ctx.projector()(inputs.float()).to(inputs.dtype)
        return errors @ weight if ctx.needs_input_grad[0] else None, errors.T @ projected, None


def keeping_old_heads(task: Task, train: TrainSpec) -> tuple[Part, ...]:
    """With the task id given, old heads get no gradient, and only weight decay would move them."""
    return (KeepRows([slice(task.known)]),) if task.heads is not None and train.weight_decay else ()
