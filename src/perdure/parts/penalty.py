"""A quadratic penalty that holds weights near an anchor. Values for every weight are kept as flat vectors."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from perdure.core.net import Net
from perdure.core.part import Part, Step
from perdure.core.regrouping import Regrouping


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

    def regroup(self, net: Net, regrouping: Regrouping) -> None:
        if not len(self.centre):
            return
        weights = dict(net.named_parameters())
        for name, how in (("centre", regrouping), ("precision", regrouping.plain)):
            pieces = dict(zip(weights, by_weight(getattr(self, name), [*weights.values()]), strict=True))
            pieces |= net.head.regrouped(pieces, how)
            setattr(self, name, torch.cat([piece.flatten() for piece in pieces.values()]))
        self.sizes = self.sizes.new_tensor([piece.numel() for piece in pieces.values()])

    def add(self, centre: Tensor, precision: Tensor) -> None:
        """Add another quadratic. The sum of two is one, up to a constant, so the cost never grows with the tasks."""
        self.precision = self.precision + precision
        self.centre = self.centre.lerp(centre, (precision / self.precision).nan_to_num(1.0))


class Penalty(Part):
    """Adds the gradient of `strength` times the anchor's penalty, which is far cheaper than differentiating it.

    Under SGD no weight is pulled harder than would bring it back to its anchor in one step. More would overshoot, and
    from twice that on, diverge.
    """

    def __init__(self, anchor: Anchor, strength: float) -> None:
        super().__init__()
        self.anchor, self.strength = anchor, strength
        self._terms: list[tuple[Tensor, Tensor, Tensor]] | None = None

    @torch.no_grad()
    def gradient(self, step: Step) -> None:
        if self._terms is None:
            self._terms = [term for term in self._by_weight(step) if term[2].any()]
        for weight, centre, stiffness in self._terms:
            if weight.grad is not None:
                weight.grad.addcmul_(weight - centre, stiffness)

    def _by_weight(self, step: Step) -> list[tuple[Tensor, Tensor, Tensor]]:
        weights, norms = list(step.net.parameters()), step.net.norm_weights()
        stiffnesses = by_weight(self.strength * self.anchor.precision, weights)
        if step.train.optimiser == "sgd":
            backbone_rate, head_rate = step.train.rates(step.net.backbone.pretrained)
            for (name, _), stiffness in zip(step.net.named_parameters(), stiffnesses, strict=True):
                rate = head_rate if name.startswith("head.") else backbone_rate
                stiffness.clamp_(max=1 / (step.train.norm_lr or rate if name in norms else rate))
        return list(zip(weights, by_weight(self.anchor.centre, weights), stiffnesses, strict=True))
