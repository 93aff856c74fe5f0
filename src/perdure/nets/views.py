"""TRGP's head, which reads the backbone in one way for each task."""

from collections import defaultdict
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call

from perdure.core.regrouping import Regrouping
from perdure.core.state import Shelf
from perdure.nets.heads import Linear

Regions = list[tuple[Tensor, Tensor]]
"""(d, k) bases B, each with its (k, k) matrix Q - I."""


class Viewed(Linear):
    """In a task's view, a layer's weight W acts as W + sum of W B (Q - I) B' over that task's regions.

    Each class is scored in the view of the last task that taught it. So no task id is needed, at the price of one pass
    through the backbone for each view.
    """

    owners: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.scales = nn.Parameter(torch.zeros(0))
        """Every Q - I of the task being learned, end to end."""
        self.bases, self.finished = Shelf(), Shelf()
        self.register_buffer("owners", torch.zeros(0, dtype=torch.long))

    def grow(self, classes: int) -> None:
        super().grow(classes)
        self.owners = torch.cat([self.owners, self.owners.new_zeros(classes - len(self.owners))])

    def regroup(self, regrouping: Regrouping) -> None:
        super().regroup(regrouping)
        self.owners = regrouping.reduced(self.owners, "amax")

    def open(self, regions: dict[str, list[Tensor]], labels: Tensor) -> None:
        """Start a view for these classes, with these bases for the backbone's layers, and every Q at I."""
        view = self.owners[labels] = len(self.finished)
        for layer, bases in regions.items():
            self.bases.put({f"{view}:{place}:{layer}": basis for place, basis in enumerate(bases)})
        size = sum(basis.shape[1] ** 2 for bases in regions.values() for basis in bases)
        self.scales = nn.Parameter(self.scales.new_zeros(size))

    def close(self) -> None:
        self.finished.put({str(len(self.finished)): self.scales})
        self.scales = nn.Parameter(self.scales.new_zeros(0))

    def views(self) -> list[int]:
        return self.owners.unique().tolist() or [0]

    def read(self, backbone: nn.Module, inputs: Tensor, view: int | None = None) -> Tensor:
        weights = {}
        with ExitStack() as hooks:
            for name, regions in self._regions(len(self.finished) if view is None else view).items():
                layer = backbone.get_submodule(name)
                weight = layer.get_parameter("weight")
                if weight.ndim == 2:
                    # A batch has far fewer rows than the weight has.
                    hooks.enter_context(layer.register_forward_pre_hook(partial(_scale_inputs, regions)))
                else:
                    weights[f"{name}.weight"] = _scaled(weight.flatten(1), regions).view_as(weight)
            return functional_call(backbone, weights, (inputs,))

    def forward(self, features: Tensor) -> Tensor:
        if features.shape[1] == self.weight.shape[1]:
            return super().forward(features)
        scores = super().forward(features.unflatten(1, (-1, self.weight.shape[1])))
        return scores.gather(1, self.owners.unique(return_inverse=True)[1].expand(len(scores), 1, -1))[:, 0]

    def _regions(self, view: int) -> dict[str, Regions]:
        bases = {key: basis for key, basis in self.bases.tensors().items() if key.startswith(f"{view}:")}
        scales = self.finished.tensors().get(str(view), self.scales)
        found: dict[str, Regions] = defaultdict(list)
        pieces = scales.split([basis.shape[1] ** 2 for basis in bases.values()]) if bases else ()
        for (key, basis), piece in zip(bases.items(), pieces, strict=True):
            found[key.split(":", 2)[2]].append((basis, piece.view(basis.shape[1], -1)))
        return found


def _scaled(rows: Tensor, regions: Regions) -> Tensor:
    return sum((rows @ basis @ scale @ basis.T for basis, scale in regions), rows)


def _scale_inputs(regions: Regions, layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return _scaled(inputs[0], [(basis, scale.T) for basis, scale in regions])
