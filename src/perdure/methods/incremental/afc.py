"""Adaptive feature consolidation."""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from perdure.core.net import Net
from perdure.core.part import Part, Step
from perdure.core.stage import Do, Fit, Stage
from perdure.core.state import Shelf
from perdure.core.task import Task
from perdure.methods.incremental.proxies import ProxyHost, ProxyLoss, ProxySpec
from perdure.nets.maps import as_map, collecting, taps
from perdure.ops.maps import channel_gaps
from perdure.parts.distillation import DistilMaps, Teacher
from perdure.settings.recipe import Recipe
from perdure.settings.spec import Section, TrainSpec

FEATURE = "final feature"


class AfcSpec(Section):
    section = "afc"
    strength: float = Field(default=4.0, ge=0, description="The weight of the distillation loss.")
    uniform: bool = Field(default=False, description="Give every channel the same importance, as a control.")


class Consolidate(DistilMaps):
    def __init__(self, teacher: Teacher, net: Net, task: Task, spec: AfcSpec, importances: Shelf) -> None:
        super().__init__(teacher, net, task)
        self.spec, self.importances = spec, importances

    def gap(self, step: Step, maps: dict[str, tuple[Tensor, Tensor]], old_features: Tensor) -> Tensor:
        if not maps:
            apart = F.normalize(step.features) - F.normalize(old_features)
            return self.spec.strength * torch.linalg.vector_norm(apart * self._weight(FEATURE) ** 0.5, dim=1).mean()
        gaps = [(channel_gaps(*pair) * self._weight(name)).mean() for name, pair in maps.items()]
        return self.spec.strength * torch.stack(gaps).mean()

    def _weight(self, name: str) -> Tensor | float:
        return 1.0 if self.spec.uniform else self.importances[name]


class Afc(ProxyHost):
    """AFC: keep each of the old model's feature maps as firmly as the loss depends on it.

    Kang, Park and Han, 2022. Measuring the importances changes no running statistic, unlike in the authors' code.
    """

    sections: ClassVar[Any] = (*ProxyHost.sections, AfcSpec)

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.importances = Shelf()

    def distillation(self, net: Net, task: Task) -> Part:
        return Consolidate(self.teacher, net, task, self.recipe[AfcSpec], self.importances)

    def closing(self) -> list[Stage]:
        return [Do("importances", "consolidate", self.weigh)]

    def weigh(self, net: Net, task: Task) -> None:
        """A channel's importance is its summed squared gradient, over the mean of its layer's."""
        names, examples = taps(net), self.memory.beside(task.train)
        stage = Fit(
            "importances", "consolidate", self.recipe[TrainSpec], (ProxyLoss(self.recipe[ProxySpec]),), examples
        )
        sums: dict[str, Tensor] = {}
        with net.measuring():
            for step in stage.steps(net, task):
                outputs: dict[str, Tensor] = {}
                with collecting(net.backbone, names, outputs):
                    loss = step.forward()
                outputs = outputs or {FEATURE: step.features}
                for name, slope in zip(outputs, torch.autograd.grad(loss, list(outputs.values())), strict=True):
                    slope = as_map(net.backbone, slope) if names else slope
                    sums[name] = sums.get(name, 0) + slope.transpose(0, 1).flatten(1).double().square().sum(1)
        self.importances.put({name: (total / total.mean()).nan_to_num(1).float() for name, total in sums.items()})
