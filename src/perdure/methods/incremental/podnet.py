"""PODNet."""

from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from perdure.core.net import Net
from perdure.core.part import Part, Step
from perdure.core.task import Task
from perdure.methods.incremental.proxies import ProxyHost
from perdure.ops.maps import pooled_gap
from perdure.parts.distillation import DistilMaps, Teacher
from perdure.settings.spec import Section


class PodnetSpec(Section):
    section = "podnet"
    spatial: float = Field(default=3.0, ge=0, description="The weight of the loss on pooled feature maps.")
    flat: float = Field(default=1.0, ge=0, description="The weight of the loss on the final feature's direction.")


class Pod(DistilMaps):
    def __init__(self, teacher: Teacher, net: Net, task: Task, spec: PodnetSpec) -> None:
        super().__init__(teacher, net, task)
        self.spec = spec

    def gap(self, step: Step, maps: dict[str, tuple[Tensor, Tensor]], old_features: Tensor) -> Tensor:
        gap = self.spec.flat * (1 - F.cosine_similarity(step.features, old_features)).mean()
        if maps:
            gap = gap + self.spec.spatial * torch.stack([pooled_gap(*pair) for pair in maps.values()]).mean()
        return gap


class Podnet(ProxyHost):
    """PODNet: keep the old model's feature maps, pooled along each side, and give each class several proxies.

    Douillard et al., 2020. The default loss is the one that the authors' code runs, in which the margin has no effect.
    """

    sections: ClassVar[Any] = (*ProxyHost.sections, PodnetSpec)

    def distillation(self, net: Net, task: Task) -> Part:
        return Pod(self.teacher, net, task, self.recipe[PodnetSpec])
