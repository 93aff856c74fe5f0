"""A head whose every weight is an independent Gaussian."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from perdure.core.net import Head
from perdure.core.regrouping import Regrouping
from perdure.core.state import Shelf
from perdure.ops.variational import Gaussians, log_mean, mutual_information, noisy_linear

MOST_ACTIVATIONS = 2**20
"""Held at once for a layer, over all the samples."""


class MeanField(nn.Module):
    """A linear layer. The last column of its weights is the bias."""

    noise: Tensor
    """(outputs, samples) draws, which every prediction uses."""

    def __init__(self, inputs: int, outputs: int, samples: int, log_variance: float, gain: float) -> None:
        super().__init__()
        self.start, self.gain = log_variance, gain
        self.mean = nn.Parameter(torch.empty(0, inputs + 1))
        self.log_variance = nn.Parameter(torch.empty(0, inputs + 1))
        self.register_buffer("noise", torch.empty(0, samples))
        self.grow(outputs)

    def grow(self, outputs: int) -> None:
        known = len(self.mean)
        self.mean, self.log_variance = (
            nn.Parameter(F.pad(rows.detach(), (0, 0, 0, outputs - known))) for rows in (self.mean, self.log_variance)
        )
        self.noise = torch.cat([self.noise, self.noise.new_empty(outputs - known, self.noise.shape[1]).normal_()])
        self.reset(known)

    @torch.no_grad()
    def reset(self, first: int = 0) -> None:
        """Start afresh, from this row on."""
        self.mean[first:].normal_(std=self.mean.shape[1] ** -0.5).mul_(self.gain)
        self.log_variance[first:] = self.start


class BayesianMlp(Head):
    """Mean-field layers with ReLUs between them.

    In training it gives logits, under a fresh draw for each input. Otherwise it gives the log of the mean softmax over
    its stored draws, so that an input has the same answer every time and in any batch.
    """

    scale: Tensor
    """The features are multiplied by it."""
    owners: Tensor
    """For each class, the output head that it belongs to. Each head has a softmax of its own."""

    def __init__(self, width: int, hidden: Sequence[int], samples: int, log_variance: float) -> None:
        super().__init__()
        # A single layer has no symmetry to break, and a small batch has too few steps to undo a random start.
        gain = 1.0 if hidden else 0.0
        self.stack = [MeanField(*sides, samples, log_variance, gain) for sides in pairwise([width, *hidden, 0])]
        self.layers = nn.ModuleList(self.stack)
        self.copies = Shelf()
        """Weights that answer for one output head, in place of the layers' own."""
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("owners", torch.zeros(0, dtype=torch.long))
        self._noise: float | None = None

    def grow(self, classes: int) -> None:
        self.stack[-1].grow(classes)
        self.owners = F.pad(self.owners, (0, classes - len(self.owners)))

    def regroup(self, regrouping: Regrouping) -> None:
        last, depth = self.stack[-1], len(self.stack) - 1
        last.mean = nn.Parameter(_regrouped(last.mean, regrouping))
        last.log_variance = nn.Parameter(_regrouped(last.log_variance, regrouping.plain))
        last.noise, self.owners = regrouping.one(last.noise), regrouping.one(self.owners)
        for name, rows in self.copies.tensors().items():
            if f".layers.{depth}." in name:
                self.copies.put({name: _regrouped(rows, regrouping if name.endswith("mean") else regrouping.plain)})

    def reset(self) -> None:
        for layer in self.stack:
            layer.reset()

    def weights(self, prefix: str = "") -> dict[str, Tensor]:
        """The means and log-variances themselves, by name."""
        return {prefix + name: weight for name, weight in self.named_parameters()}

    def gaussians(self, weights: Mapping[str, Tensor], prefix: str = "") -> list[Gaussians]:
        """Tensors with those names, layer by layer."""
        paths = (f"{prefix}layers.{depth}" for depth in range(len(self.stack)))
        return [Gaussians(weights[f"{path}.mean"], weights[f"{path}.log_variance"]) for path in paths]

    @contextmanager
    def ordinary(self) -> Iterator[None]:
        """Inside, it trains as the network of its means."""
        self._noise = 0.0
        try:
            yield
        finally:
            self._noise = None

    def forward(self, features: Tensor) -> Tensor:
        if self.training:
            return self._logits(features, self.gaussians(self.weights()), [self._noise] * len(self.stack))
        heads = self.output_heads()
        return torch.cat([self.scores(block, heads) for block in self._blocks(features)])

    def output_heads(self) -> dict[int, list[int]]:
        """The classes of each."""
        return {owner: (self.owners == owner).nonzero()[:, 0].tolist() for owner in self.owners.unique().tolist()}

    def scores(self, features: Tensor, heads: Mapping[int, list[int]]) -> Tensor:
        """With no branch on a tensor's values, so that torch can trace it."""
        scores = torch.cat([features[:, :0], *map(log_mean, self._answers(features, heads))], 1)
        order = [label for classes in heads.values() for label in classes]
        return scores[:, sorted(range(len(order)), key=order.__getitem__)]

    @torch.no_grad()
    def information(self, features: Tensor) -> Tensor:
        """For each input, how much the draws disagree, in the output head where they do least."""
        heads, least = self.output_heads(), features.new_full((len(features),), torch.inf)
        for rows, block in zip(self._blocks(least), self._blocks(features), strict=True):
            for answers in self._answers(block, heads):
                rows.copy_(rows.minimum(mutual_information(answers)))
        return least

    def _blocks(self, rows: Tensor) -> tuple[Tensor, ...]:
        return rows.split(max(1, MOST_ACTIVATIONS // max(1, *(layer.noise.numel() for layer in self.stack))))

    def _answers(self, features: Tensor, heads: Mapping[int, list[int]]) -> Iterator[Tensor]:
        """Each output head's (samples, inputs, classes) log-probabilities."""
        noise, copies = [layer.noise.T[:, None] for layer in self.stack], self.copies.tensors()
        shared: Tensor | None = None
        for owner, classes in heads.items():
            if f"{owner}.layers.0.mean" in copies:
                logits = self._logits(features, self.gaussians(copies, f"{owner}."), noise)
            elif shared is not None:
                logits = shared
            else:
                logits = shared = self._logits(features, self.gaussians(self.weights()), noise)
            yield logits[..., classes].log_softmax(2)

    def _logits(self, features: Tensor, layers: list[Gaussians], noise: Sequence[Tensor | float | None]) -> Tensor:
        x = noisy_linear(features * self.scale, layers[0], noise[0])
        for weights, draws in zip(layers[1:], noise[1:], strict=True):
            x = noisy_linear(x.relu(), weights, draws)
        return x


def _regrouped(rows: Tensor, regrouping: Regrouping) -> Tensor:
    return torch.cat([regrouping.weights(rows[:, :-1]), regrouping.biases(rows[:, -1:])], 1)
