"""Gradient projection memory, plain and scaled."""

from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from perdure.core.net import Net
from perdure.core.state import Shelf
from perdure.core.task import Task
from perdure.methods.projection.projecting import Projecting
from perdure.ops import subspaces
from perdure.parts.layers import Layers, by_layer, grams
from perdure.settings.recipe import Recipe
from perdure.settings.spec import Numbers, Section, TrainSpec


class ProjectionSpec(Section):
    section = "projection"
    threshold: Numbers[Annotated[float, Field(gt=0, le=1)]] = Field(
        default=(0.97,),
        description="The share of a task's input energy to protect. A list gives one for each layer in turn.",
    )
    growth: float = Field(default=0.003, ge=0, le=1, description="Each task adds this to the threshold.")
    ceiling: float = Field(default=0.999, gt=0, le=1, description="It grows no further. At 1, layers soon fill up.")
    examples: Numbers[PositiveInt] = Field(
        default=(125,), description="So many are measured after a task. A list gives a count for each layer in turn."
    )
    train_norms: bool = Field(default=False, description="Let normalisation layers go on learning, unprotected.")


class SgpSpec(Section):
    section = "sgp"
    alpha: float = Field(default=10.0, ge=0, description="The larger, the more firmly weak directions are held.")


class Gpm(Projecting):
    """Keep each layer's steps orthogonal to the main directions of its old inputs, so that its old outputs stay.

    Saha, Garg and Roy, 2021. It stores a basis for each layer, and no example. Unlike in the authors' code, the first
    task's basis reaches the threshold, and directions that hold only rounding noise are never added.
    """

    sections = (TrainSpec, ProjectionSpec)

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.train_norms = recipe[ProjectionSpec].train_norms

    def protect(self, net: Net, task: Task, layers: Layers) -> None:
        counts, thresholds = self.recipe[ProjectionSpec].examples, self.thresholds(task, layers)
        for name, gram in grams(net, task.train.sample(max(counts)), layers, counts).items():
            basis = self.spaces[name] if name in self.spaces else gram.new_empty(len(gram), 0).float()
            inside, outside, directions = subspaces.split(gram, basis)
            added = self.choose(task, name, inside, outside, thresholds[name] * float(gram.trace()))
            self.spaces.put({name: torch.cat([basis, directions[:, :added]], 1)})

    def thresholds(self, task: Task, layers: Layers) -> dict[str, float]:
        spec = self.recipe[ProjectionSpec]
        grown = [min(first + task.index * spec.growth, max(first, spec.ceiling)) for first in spec.threshold]
        return by_layer(grown, layers)

    def choose(self, task: Task, name: str, inside: Tensor, outside: Tensor, wanted: float) -> int:
        """How many new directions join the basis, given the energies along the old ones and along the new."""
        return subspaces.needed(outside, wanted - inside.sum())

    def firmness(self, name: str) -> Tensor:
        """For each direction of the basis, the share of a step along it that is removed."""
        return self.spaces[name].new_ones(self.spaces[name].shape[1])

    def projector(self, name: str) -> subspaces.Projector:
        return subspaces.projector(self.spaces[name], -self.firmness(name))

    def free(self, name: str, space: Tensor) -> float:
        return len(space) - float(self.firmness(name).sum())


class Sgp(Gpm):
    """Scaled gradient projection: as gpm, but the weaker old directions may still move in part.

    Saha and Roy, 2023. It learns new tasks better than gpm, and forgets a little by design.
    """

    sections = (*Gpm.sections, SgpSpec)  # type: ignore[assignment]

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.importances = Shelf()

    def choose(self, task: Task, name: str, inside: Tensor, outside: Tensor, wanted: float) -> int:
        added = super().choose(task, name, inside, outside, wanted)
        gained = subspaces.importance(torch.cat([inside, outside[:added]]).sqrt(), self.recipe[SgpSpec].alpha)
        if name in self.importances:
            gained[: len(inside)] += self.importances[name]
        self.importances.put({name: gained.clamp(max=1)})
        return added

    def firmness(self, name: str) -> Tensor:
        return self.importances[name]
