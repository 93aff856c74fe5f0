"""Gradient projection in the common null space."""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from perdure.core.net import Net
from perdure.core.state import Shelf
from perdure.core.task import Task
from perdure.methods.projection.gpm import Gpm, ProjectionSpec
from perdure.ops import subspaces
from perdure.parts.layers import Layers, gradients
from perdure.settings.recipe import Recipe
from perdure.settings.spec import Section


class GpcnsSpec(Section):
    section = "gpcns"
    alpha: float = Field(default=5.0, ge=0, description="The larger, the more firmly weak directions are held.")
    projected: bool = Field(default=False, description="Project each task's gradient first, as the authors' code does.")


class Gpcns(Gpm):
    """Scaled projection whose bases come from the old tasks' gradients instead of their inputs.

    Yang and others, 2024. The authors' code takes whichever gradient training left behind, and its stacks of gradients
    and of directions grow with every task. Here the gradient is taken afresh, on the largest count in
    projection.examples, and each stack is kept as its Gram matrix, which has the same singular vectors.
    """

    sections = (*Gpm.sections, GpcnsSpec)  # type: ignore[assignment]
    defaults: ClassVar[dict[str, Any]] = {"projection.examples": 64}

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.gradients, self.directions, self.importances = Shelf(), Shelf(), Shelf()

    def protect(self, net: Net, task: Task, layers: Layers) -> None:
        spec, thresholds = self.recipe[GpcnsSpec], self.thresholds(task, layers)
        sample = task.train.sample(max(self.recipe[ProjectionSpec].examples))
        for name, gradient in gradients(net, sample, layers, task.heads).items():
            first = name not in self.spaces
            gradient = self.projector(name)(gradient) if spec.projected and not first else gradient
            _, basis = subspaces.dominant(_stacked(self.gradients, name, gradient), thresholds[name])
            common, importances = _stacked(self.directions, name, basis.T), torch.ones_like(basis[0])
            if not first:
                strengths, basis = subspaces.dominant(common, thresholds[name])
                importances = subspaces.importance(strengths, spec.alpha)
            self.spaces.put({name: basis})
            self.importances.put({name: importances})

    def firmness(self, name: str) -> Tensor:
        return self.importances[name]


def _stacked(grams: Shelf, name: str, rows: Tensor) -> Tensor:
    gram = rows.T.double() @ rows.double() + grams.tensors().get(name, 0)
    grams.put({name: gram.float()})
    return gram
