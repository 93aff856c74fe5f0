"""A deployed classifier's linear head, extended by classes that it never met."""

import torch
from torch import Tensor

from perdure.core.net import Head
from perdure.nets.heads import Linear

STRETCH, CAUTION, SHARPNESS = 1.25, 2.0, 1.0
"""Chosen on the training splits of Banking77 and CIFAR-100."""


class Extended(Head):
    """The adopted classes come first, and keep their logits. A later class scores the best of those, plus its lead.

    Its lead is how much further an input reaches along its direction than along that of any adopted class.
    """

    guessed: Tensor
    """(adopted,) 1 where a class's direction comes from its row, for want of examples."""
    caution: Tensor
    """A guessed direction misses some of its class's reach, so that is stretched, and this is added to it."""
    sharpness: Tensor
    """Logits for each unit of lead."""
    favour: Tensor
    """Added to the logits of the later classes."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.adopted, self.reach = Linear(width).requires_grad_(False), Linear(width)
        self.register_buffer("guessed", torch.empty(0))
        for name, value in {"caution": CAUTION, "sharpness": SHARPNESS, "favour": 0.0}.items():
            self.register_buffer(name, torch.tensor(value))

    def take_over(self, weight: Tensor, bias: Tensor) -> None:
        self.adopted.weight.data, self.adopted.bias.data = (x.to(self.caution.device) for x in (weight, bias))
        self.guessed = torch.ones_like(self.adopted.bias)

    def grow(self, classes: int) -> None:
        self.reach.grow(classes)

    def leads(self, reaches: Tensor, caution: Tensor | float) -> Tensor:
        """(batch, later classes), from the (batch, classes) reaches."""
        old = len(self.guessed)
        rivals = reaches[:, :old] + self.guessed * ((STRETCH - 1) * reaches[:, :old] + caution)
        return reaches[:, old:] - rivals.amax(1, keepdim=True)

    def forward(self, features: Tensor) -> Tensor:
        if not len(self.guessed):
            return self.reach(features)
        logits = self.adopted(features)
        if len(self.guessed) == len(self.reach.bias):
            return logits
        later = self.sharpness * self.leads(self.reach(features), self.caution) + self.favour
        return torch.cat([logits, logits.amax(1, keepdim=True) + later], 1)
