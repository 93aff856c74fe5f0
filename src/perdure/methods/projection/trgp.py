"""Trust region gradient projection."""

import torch
from pydantic import Field
from torch import Tensor

from perdure.core.net import Head, Net
from perdure.core.stage import Do, Stage
from perdure.core.state import Shelf
from perdure.core.task import Task
from perdure.methods.projection.gpm import Gpm
from perdure.nets.views import Viewed
from perdure.ops import subspaces
from perdure.parts.layers import HEAD, gradients, projectable
from perdure.settings.recipe import Recipe
from perdure.settings.spec import Section


class TrgpSpec(Section):
    section = "trgp"
    regions: int = Field(default=2, ge=0, description="The most old tasks whose subspaces a layer reuses.")
    least: float = Field(default=0.5, ge=0, le=1, description="The share of the gradient's norm that one must hold.")
    gradient_examples: int = Field(default=125, ge=1, description="That gradient is taken on so many.")


class Trgp(Gpm):
    """As gpm, and each task learns to rescale the frozen subspaces of the old tasks that it resembles most.

    Lin, Yang, Fan and Zhang, 2022. Each task has its own view of the backbone, so predicting takes one pass for each
    task. Unlike in the authors' code, the strongest new direction is protected too.
    """

    sections = (*Gpm.sections, TrgpSpec)  # type: ignore[assignment]
    fits_domains = False

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.own = Shelf()
        """For each task and layer, the columns of the layer's basis that span the task's inputs."""

    def head(self, width: int) -> Head:
        return Viewed(width)

    def plan(self, net: Net, task: Task) -> list[Stage]:
        close = Do("keep the view", "consolidate", lambda net, _: _viewed(net).close())
        return [Do("trust regions", "prepare", self.open), *super().plan(net, task), close]

    def open(self, net: Net, task: Task) -> None:
        spec, regions = self.recipe[TrgpSpec], {}
        for name, gradient in self._first_gradients(net, task).items():
            bases = [self.spaces[name][:, self.own[key]] for key in self.own.tensors() if key.endswith(f":{name}")]
            held = sorted(
                ((float((gradient @ basis).norm()), place) for place, basis in enumerate(bases)), reverse=True
            )
            chosen = [bases[place] for norm, place in held[: spec.regions] if norm > spec.least * gradient.norm()]
            regions[name.removeprefix("backbone.")] = chosen
        _viewed(net).open(regions, task.train.labels.unique())

    def choose(self, task: Task, name: str, inside: Tensor, outside: Tensor, wanted: float) -> int:
        energies, columns = torch.cat([inside, outside]).sort(descending=True, stable=True)
        own = columns[: subspaces.needed(energies, wanted)]
        self.own.put({f"{task.index}:{name}": own})
        return int((own >= len(inside)).sum())

    def _first_gradients(self, net: Net, task: Task) -> dict[str, Tensor]:
        """New rows of the head start at zero and would pass no gradient on, so for this they are random."""
        layers = {name: each for name, each in projectable(net, task).items() if name in self.spaces and name != HEAD}
        new = _viewed(net).weight.detach()[task.known :]
        before, bound = new.clone(), new.shape[1] ** -0.5
        new.uniform_(-bound, bound)
        found = gradients(net, task.train.sample(self.recipe[TrgpSpec].gradient_examples), layers, task.heads)
        new.copy_(before)
        return found


def _viewed(net: Net) -> Viewed:
    assert isinstance(net.head, Viewed)
    return net.head
