"""The usual merge rules, each with the start for its experts that it was designed for."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from perdure.core.net import Net
from perdure.core.state import Shelf
from perdure.core.task import Task
from perdure.errors import PerdureError
from perdure.methods.merging.experts import Experts, ExpertSpec
from perdure.methods.merging.running import RunningMerge
from perdure.nets.adapted import joined
from perdure.ops import merging
from perdure.ops.merging import SCALES
from perdure.parts.experts import adapted
from perdure.parts.layers import grams
from perdure.settings.recipe import Recipe
from perdure.settings.spec import FIXED, Section

ORDINARY: dict[str, Any] = {"experts.linearized": False}


class MergeSpec(Section):
    section = "merge"
    scale: float = Field(default=1.0, gt=0, description="The factor on the merged moves.", json_schema_extra=FIXED)


class TiesSpec(Section):
    section = "ties"
    keep: float = Field(default=0.2, gt=0, le=1, description="The share of each expert's moves that trimming keeps.")


class DareSpec(Section):
    section = "dare"
    drop: float = Field(default=0.9, ge=0, lt=1, description="The chance that a move is dropped.")


class RegMeanSpec(Section):
    section = "regmean"
    examples: int | None = Field(default=256, ge=1, description="The Gram matrices take so many; unset, all.")


class TaskArithmetic(Experts):
    """Train each expert from the pretrained weights, and add up their scaled moves.

    Ilharco and others, 2023. Only the sum is stored.
    """

    sections = (*Experts.sections, MergeSpec)
    defaults: ClassVar[dict[str, Any]] = ORDINARY | {"merge.scale": SCALES["task-arithmetic"]}
    independent = True

    def contribution(self, net: Net) -> dict[str, Tensor]:
        return merging.task_arithmetic([self.vector(net)], self.recipe[MergeSpec].scale)

    def merge(self, net: Net, task: Task) -> None:
        self.serve(net, merging.task_arithmetic([self.vector(net, self.previous), self.contribution(net)]))


class Dare(TaskArithmetic):
    """As task-arithmetic, with most of each expert's moves dropped at random and the rest scaled up.

    Yu and others, 2024.
    """

    sections = (*TaskArithmetic.sections, DareSpec)

    def contribution(self, net: Net) -> dict[str, Tensor]:
        return merging.dare([self.vector(net)], self.recipe[MergeSpec].scale, self.recipe[DareSpec].drop)


class MagMax(Experts):
    """Train on from the last expert, and serve for each weight the largest move that any expert made, scaled.

    Marczak and others, 2024. A running maximum gives the same as theirs over all the experts.
    """

    sections = (*Experts.sections, MergeSpec)
    defaults: ClassVar[dict[str, Any]] = ORDINARY | {"merge.scale": SCALES["magmax"]}
    latest: Tensor

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.register_buffer("latest", torch.zeros(0))

    def begin(self, net: Net) -> None:
        self.serve(net, self.vector(net, self.latest))

    def merge(self, net: Net, task: Task) -> None:
        self.latest = adapted(net).moves.detach().clone()
        scaled = self.vector(net, self.recipe[MergeSpec].scale * self.latest)
        self.serve(net, merging.magmax([self.vector(net, self.previous), scaled]))

    def adopt(self, net: Net, sources: Sequence[Experts]) -> None:
        self.latest = adapted(net).moves.detach().clone()


class Ties(Experts):
    """Train each expert from the pretrained weights, trim its moves, and average those that agree in sign.

    Yadav and others, 2023. It stores every trimmed expert, so it grows with the tasks.
    """

    sections = (*Experts.sections, MergeSpec, TiesSpec)
    defaults: ClassVar[dict[str, Any]] = ORDINARY | {"merge.scale": SCALES["ties"]}
    independent = True

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.experts = Shelf()

    def merge(self, net: Net, task: Task) -> None:
        self._keep(joined(merging.trimmed(self.vector(net), self.recipe[TiesSpec].keep)))
        vectors = [self.vector(net, flat) for flat in self.experts.tensors().values()]
        self.serve(net, merging.ties(vectors, self.recipe[MergeSpec].scale, keep=1))

    def adopt(self, net: Net, sources: Sequence[Ties]) -> None:
        self.experts.clear()
        for source in sources:
            for flat in source.experts.tensors().values():
                self._keep(flat)

    def _keep(self, flat: Tensor) -> None:
        self.experts.put({str(len(self.experts)): flat})


class FisherMerge(RunningMerge):
    """Train each expert from the pretrained weights, and average them with each weight counted by its Fisher value.

    Matena and Raffel, 2022. The running merge at 1/t gives the same as one merge of all the experts. With
    experts.linearized and the second moment as the importance, it is cmm's independent-Fisher anchor.
    """

    defaults: ClassVar[dict[str, Any]] = ORDINARY | {
        "importance.source": "fisher",
        "fisher.estimator": "empirical",
        "fisher.examples": 256,
    }
    independent = True

    def share(self, count: int) -> float:
        return 1 / count


class RegMean(Experts):
    """Train each expert from the pretrained weights, and solve for the linear layers that best give each one's outputs.

    Jin and others, 2023. Other weights are averaged. Only the sum of the Gram matrices is stored.
    """

    sections = (*Experts.sections, RegMeanSpec)
    defaults: ClassVar[dict[str, Any]] = ORDINARY
    independent = True

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.grams = Shelf()

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        if recipe[ExpertSpec].linearized:
            raise PerdureError("regmean matches each layer's outputs, which a linearized network does not compute.")

    def merge(self, net: Net, task: Task) -> None:
        expert, modules = self.vector(net), net.backbone.named_modules()
        layers = {key: x for path, x in modules if isinstance(x, nn.Linear) and (key := f"{path}.weight") in expert}
        found = grams(net, task.train.sample(self.recipe[RegMeanSpec].examples), dict(layers))
        both = [self.grams.tensors(), {name: gram.float() for name, gram in found.items()}]
        if task.index:
            self.serve(net, merging.regmean([self.vector(net, self.previous), expert], both, [task.index, 1]))
        self.grams.put(merging.task_arithmetic(both) if task.index else both[1])

    def adopt(self, net: Net, sources: Sequence[RegMean]) -> None:
        self.grams.put(merging.task_arithmetic([source.grams.tensors() for source in sources]))
