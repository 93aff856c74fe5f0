"""A quadratic penalty that holds weights near an anchor. Values for every weight are kept as flat vectors."""

from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from perdure.core.net import Net
from perdure.core.part import Part, Step


def flat_weights(net: Net) -> Tensor:
    return torch.cat([weight.detach().flatten() for weight in net.parameters()])


def by_weight(vector: Tensor, weights: list[nn.Parameter]) -> list[Tensor]:
    """Views of a flat vector, shaped like the weights."""
    pieces = vector.split([weight.numel() for weight in weights])
    return [piece.view_as(weight) for piece, weight in zip(pieces, weights, strict=True)]


class Anchor(nn.Module):
    """Stands for the penalty sum(precision * (weights - centre)^2) / 2."""

    centre: Tensor
    precision: Tensor
    sizes: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("centre", torch.empty(0))
        self.register_buffer("precision", torch.empty(0))
        self.register_buffer("sizes", torch.empty(0, dtype=torch.long))

    def grow(self, net: Net) -> None:
        """A head grows by whole rows at its end. They start free."""
        sizes = [weight.numel() for weight in net.parameters()]
        before = self.sizes.tolist() or [0] * len(sizes)
        for name in ("centre", "precision"):
            pieces = zip(getattr(self, name).split(before), sizes, strict=True)
            setattr(self, name, torch.cat([F.pad(piece, (0, size - len(piece))) for piece, size in pieces]))
        self.sizes = self.sizes.new_tensor(sizes)

    def add(self, centre: Tensor, precision: Tensor) -> None:
        """Add another quadratic. The sum of two is one, up to a constant, so the cost never grows with the tasks."""
        self.precision = self.precision + precision
        self.centre = self.centre.lerp(centre, (precision / self.precision).nan_to_num(1.0))


class Penalty(Part):
    """Adds the gradient of `strength` times the anchor's penalty, which is far cheaper than differentiating it."""

    def __init__(self, anchor: Anchor, net: Net, strength: float) -> None:
        super().__init__()
        self.anchor, self.net, self.strength = anchor, net, strength

    @cached_property
    def _terms(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        weights = list(self.net.parameters())
        centres, precisions = (by_weight(vector, weights) for vector in (self.anchor.centre, self.anchor.precision))
        return list(zip(weights, centres, precisions, strict=True))

    @torch.no_grad()
    def gradient(self, step: Step) -> None:
        for weight, centre, precision in self._terms:
            if weight.grad is not None:
                weight.grad.addcmul_(weight - centre, precision, value=self.strength)
