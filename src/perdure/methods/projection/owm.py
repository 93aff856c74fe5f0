"""Orthogonal weights modification."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from perdure.core.dividing import whole
from perdure.core.net import Net
from perdure.core.part import Part, Step
from perdure.core.stage import Fit, Stage
from perdure.core.state import Shelf
from perdure.core.task import Task
from perdure.methods.projection.projecting import Projecting
from perdure.ops import subspaces
from perdure.ops.kernels import product
from perdure.parts.layers import Convolution, Layers, by_layer, projectable, rows, watching, width
from perdure.parts.projection import Project
from perdure.settings.spec import Numbers, Section, TrainSpec


class OwmSpec(Section):
    section = "owm"
    first_alpha: float = Field(default=1.0, gt=0, description="The smaller alpha is, the more an input closes off.")
    convolution_alpha: float = Field(default=1e-5, gt=0, description="Over each task, a convolution's falls to this.")
    linear_alpha: Numbers[PositiveFloat] = Field(
        default=(1e-4, 1e-2, 0.1), description="The same for each linear layer in turn."
    )


class Owm(Projecting):
    """Multiply each step by the inverse of I + sum of x x' / alpha, over the mean inputs x of all batches so far.

    Zeng, Chen, Cui and Yu, 2019. The inverse is updated at every step, in the first task too, and kept in float64.
    """

    sections = (TrainSpec, OwmSpec)
    defaults: ClassVar[dict[str, Any]] = {"train.optimiser": "sgd", "train.epochs": 25}

    def plan(self, net: Net, task: Task) -> list[Stage]:
        stage, *rest = super().plan(net, task)
        assert isinstance(stage, Fit)
        layers = projectable(net, task)
        parts = stage.parts if task.index else (Project(layers, self.projector),)
        learning = replace(stage, parts=(_Absorb(self.spaces, layers, self.recipe[OwmSpec]), *parts))
        return [learning, *rest]

    def protect(self, net: Net, task: Task, layers: Layers) -> None:
        """Training has already done so."""

    def projector(self, name: str) -> subspaces.Projector:
        return lambda steps: product(steps, self.spaces[name].float()) if name in self.spaces else steps

    def free(self, name: str, space: Tensor) -> float:
        return float(space.trace())


class _Absorb(Part):
    def __init__(self, inverses: Shelf, layers: Layers, spec: OwmSpec) -> None:
        super().__init__()
        self.inverses, self.layers, self.spec = inverses, layers, spec
        linear = {name: layer for name, layer in layers.items() if not isinstance(layer, Convolution)}
        self.last_alphas = dict.fromkeys(layers, spec.convolution_alpha) | by_layer(spec.linear_alpha, linear)

    def batch(self, step: Step) -> None:
        step.around.append(watching(self.layers, partial(self._absorb, step.done)))

    def _absorb(self, done: float, name: str, inputs: Tensor) -> None:
        layer, inputs = self.layers[name], inputs.float()
        if name not in self.inverses:
            self.inverses.put({name: torch.eye(width(layer), dtype=torch.float64, device=inputs.device)})
        mean = whole(inputs if isinstance(layer, Convolution) else rows(layer, inputs)).mean(0, keepdim=True)
        alpha = self.spec.first_alpha ** (1 - done) * self.last_alphas[name] ** done
        subspaces.absorb_(self.inverses[name], rows(layer, mean), alpha)
