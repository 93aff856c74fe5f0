"""A deployed classifier's linear head, extended by classes that it never met."""

import torch
from torch import Tensor
from torch.nn import functional as F

from perdure.core.net import Head
from perdure.core.regrouping import Regrouping
from perdure.nets.heads import Linear

STRETCH, CAUTION, SHARPNESS = 1.25, 2.0, 1.0
"""Chosen on the training splits of Banking77 and CIFAR-100."""
NOTHING = -1e30
"""A logit that adds no probability."""


class Extended(Head):
    """The checkpoint's rows keep their logits. A later class scores the best of those, plus its lead.

    Its lead is how much further an input reaches along its direction than along that of any row. A merged class may
    own several rows, and be a later one too. It gets the sum of their probabilities.
    """

    owners: Tensor
    """(rows,) The class of each row."""
    later: Tensor
    """The classes that score by their lead."""
    sources: Tensor
    """(classes, most) Each class's places among the rows and then the later classes, padded with the place after."""
    shared: Tensor
    """(width,) The mean of the checkpoint's rows, which softmax ignores."""
    guessed: Tensor
    """(rows,) 1 where a row's direction is its own, for want of examples to take it from."""
    caution: Tensor
    """A guessed direction misses some of its class's reach, so that is stretched, and this is added to it."""
    sharpness: Tensor
    """Logits for each unit of lead."""
    favour: Tensor
    """Added to the logits of the later classes."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.adopted = Linear(width).requires_grad_(False)
        self.guards, self.reach = Linear(width), Linear(width)
        """The directions of the rows, and of the later classes."""
        for name, shape in {"owners": (0,), "later": (0,), "sources": (0, 1)}.items():
            self.register_buffer(name, torch.empty(shape, dtype=torch.long))
        self.register_buffer("shared", torch.zeros(width))
        self.register_buffer("guessed", torch.empty(0))
        for name, value in {"caution": CAUTION, "sharpness": SHARPNESS, "favour": 0.0}.items():
            self.register_buffer(name, torch.tensor(value))

    def take_over(self, weight: Tensor, bias: Tensor) -> None:
        self.adopted.weight.data, self.adopted.bias.data = (x.to(self.caution.device) for x in (weight, bias))
        self.shared, self.guessed = self.adopted.weight.mean(0), torch.ones_like(self.adopted.bias)
        self.owners = torch.arange(len(bias), device=self.caution.device)
        self.arrange(self.later[:0])

    def grow(self, classes: int) -> None:
        self.arrange(torch.cat([self.later, torch.arange(classes, device=self.later.device)[len(self.sources) :]]))

    def regroup(self, regrouping: Regrouping) -> None:
        stay, self.owners = regrouping.labels(self.owners)
        self.adopted.weight.data, self.adopted.bias.data = self.adopted.weight[stay], self.adopted.bias[stay]
        self.guessed = self.guessed[stay]
        self.arrange(regrouping.labels(self.later)[1])

    def arrange(self, later: Tensor) -> None:
        """Make these the later classes. The directions are stand-ins until they are solved."""
        self.later = later.unique()
        self.guards.grow(len(self.owners))
        self.reach.grow(len(self.later))
        if len(owners := torch.cat([self.owners, self.later])):
            places = owners.argsort(stable=True).split(owners.bincount().tolist())
            self.sources = torch.nn.utils.rnn.pad_sequence(list(places), batch_first=True, padding_value=len(owners))

    def reaches(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.guards(features), self.reach(features)

    def leads(self, reaches: tuple[Tensor, Tensor], caution: Tensor | float) -> Tensor:
        """(batch, later classes)"""
        rows, later = reaches
        return later - (rows + self.guessed * ((STRETCH - 1) * rows + caution)).amax(1, keepdim=True)

    def forward(self, features: Tensor) -> Tensor:
        if not len(self.owners):
            return self.reach(features)
        logits = self.adopted(features)
        if len(self.later):
            later = self.sharpness * self.leads(self.reaches(features), self.caution) + self.favour
            logits = torch.cat([logits, logits.amax(1, keepdim=True) + later], 1)
        return F.pad(logits, (0, 1), value=NOTHING)[:, self.sources].logsumexp(2)
