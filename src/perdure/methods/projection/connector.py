"""The linear connector."""

from dataclasses import replace

from pydantic import Field

from perdure.core.net import Net
from perdure.core.stage import Do, Stage
from perdure.core.state import Shelf, as_bytes, assign, floats, load
from perdure.core.task import Task
from perdure.methods.projection.adam_nscl import AdamNscl
from perdure.parts.distillation import DistilFeatures, Teacher
from perdure.parts.line import merge
from perdure.settings.recipe import Recipe
from perdure.settings.spec import Section


class ConnectorSpec(Section):
    section = "connector"
    distillation: float = Field(default=1.0, ge=0, description="The weight of the plastic model's feature loss.")


class Connector(AdamNscl):
    """Train two models from the previous one, and go 1/t of the way from the first to the second.

    Lin, Chu and Lai, 2022. The first is adam-nscl's. The second is not projected, and keeps its features near the
    previous model's instead.
    """

    sections = (*AdamNscl.sections, ConnectorSpec)  # type: ignore[assignment]

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.teacher, self.stable = Teacher(), Shelf()

    def plan(self, net: Net, task: Task) -> list[Stage]:
        if not task.index:
            return super().plan(net, task)
        stable = self.projected(net, task)
        distil = DistilFeatures(self.teacher, net, task, self.recipe[ConnectorSpec].distillation)
        return self.teacher.around(
            stable,
            Do("start again", "learn", self._start_again),
            replace(stable, name="unprojected", parts=(distil, *stable.lasting), frozen=frozenset()),
            Do("connect", "learn", self._connect),
            Do("protect", "consolidate", self.consolidate),
        )

    def _start_again(self, net: Net, task: Task) -> None:
        self.stable.put(floats(net))
        assign(net, load(as_bytes(self.teacher.packed)))

    def _connect(self, net: Net, task: Task) -> None:
        merge(self, net, task, self.stable.tensors(), 1 / (task.index + 1), "1/t")
        self.stable.clear()
