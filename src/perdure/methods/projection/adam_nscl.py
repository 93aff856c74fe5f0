"""Adam in the null space of the old inputs."""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from perdure.core.net import Net
from perdure.core.regrouping import Regrouping
from perdure.core.stage import Fit
from perdure.core.state import Shelf
from perdure.core.task import Task
from perdure.methods.projection.projecting import Projecting
from perdure.ops import subspaces
from perdure.parts.fisher import fisher_by_name
from perdure.parts.layers import HEAD, Layers, grams
from perdure.parts.penalty import Anchor, Penalty, flat_weights
from perdure.settings.recipe import Recipe
from perdure.settings.spec import Section, TrainSpec


class NsclSpec(Section):
    section = "nscl"
    ratio: float = Field(default=10.0, ge=1, description="Directions with up to so many times the least energy move.")
    normalised: bool = Field(
        default=False,
        description="Divide a layer's step by the root of its free directions, as the authors' code does.",
    )
    strength: float = Field(default=100.0, ge=0, description="The weight of the penalty on normalisation layers.")
    examples: int | None = Field(default=1024, ge=1, description="So many are measured after a task; unset, all.")


class AdamNscl(Projecting):
    """Project Adam's steps on to the directions that the old inputs hardly use, and hold the norms by a penalty.

    Wang, Li, Sun and Xu, 2021. It stores each layer's input covariance, which takes every example as the paper does,
    and not each batch's mean. The least energy is never taken below the level of rounding noise.
    """

    sections = (TrainSpec, NsclSpec)
    defaults: ClassVar[dict[str, Any]] = {"train.optimiser": "adam"}
    train_norms = True

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.grams, self.anchor = Shelf(), Anchor()

    def grow(self, net: Net, task: Task) -> None:
        super().grow(net, task)
        self.anchor.grow(net)

    def regroup(self, net: Net, regrouping: Regrouping) -> None:
        self.anchor.regroup(net, regrouping)
        super().regroup(net, regrouping)

    def projected(self, net: Net, task: Task) -> Fit:
        stage, penalty = super().projected(net, task), Penalty(self.anchor, 2 * self.recipe[NsclSpec].strength)
        return replace(stage, parts=(penalty, *stage.parts), lasting=(penalty, *stage.lasting))

    def protect(self, net: Net, task: Task, layers: Layers) -> None:
        spec, batch = self.recipe[NsclSpec], self.recipe[TrainSpec].batch_size
        sample = task.train.sample(spec.examples)
        for name, gram in grams(net, sample, layers).items():
            gram = gram * (len(task.train) / len(sample)) + self.grams.tensors().get(name, 0)
            self.grams.put({name: gram.float()})
            self.spaces.put({name: subspaces.near_null(gram, spec.ratio)})
        if (norms := net.norm_weights()) and (
            found := fisher_by_name(net, sample, "batch-predicted", batch, task.heads)
        ):
            importance = torch.cat([values.flatten() * (batch * (name in norms)) for name, values in found.items()])
            self.anchor.add(flat_weights(net), importance)

    def projector(self, name: str) -> subspaces.Projector:
        basis = self.spaces[name]
        gain = basis.shape[1] ** -0.5 if self.recipe[NsclSpec].normalised and name != HEAD else 1.0
        return subspaces.projector(basis, torch.full_like(basis[0], gain), rest=0.0)

    def free(self, name: str, space: Tensor) -> float:
        return space.shape[1]
