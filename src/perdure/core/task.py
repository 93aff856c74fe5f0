"""Task: one batch of labelled data, and the classes that it brings."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from perdure.ops.transfer import rows_of

PAD = -1
"""Fills out the rows of a batch of texts."""


class Inputs(Protocol):
    """Inputs that come as one tensor for any rows asked for. A tensor is one; so is a file read on demand."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Tensor, /) -> Tensor: ...


def fetched(inputs: Inputs, rows: Tensor) -> Tensor:
    """`inputs[rows]`, with no wait where the inputs are a tensor on a GPU."""
    return rows_of(inputs, rows) if isinstance(inputs, Tensor) else inputs[rows]


def stacked(*batches: Tensor) -> Tensor:
    """Batches of inputs as one. Those of texts may differ in length."""
    filled = [batch for batch in batches if len(batch)] or batches[:1]
    longest = max(batch.shape[-1] for batch in filled)
    return torch.cat([F.pad(x, (0, longest - x.shape[-1]), value=PAD) if x.shape[-1] < longest else x for x in filled])


def contest(scores: Tensor, labels: Tensor, heads: Tensor | None) -> Tensor:
    """The scores, with -inf for the classes that a given task id rules out. `heads` is the task's."""
    return scores if heads is None else scores.masked_fill(heads != heads[labels, None], -torch.inf)


@dataclass(frozen=True)
class Examples:
    """Inputs with their labels, which are positions in the net's class list."""

    inputs: Inputs
    labels: Tensor
    encoded: bool = False
    """The inputs are already features of a frozen backbone."""
    listener: Callable[[Tensor, Tensor], None] | None = None
    """Is given rows and their features whenever a net encodes these examples, to spare itself a second pass."""

    def __len__(self) -> int:
        return len(self.labels)

    @staticmethod
    def at(inputs: Inputs, rows: Tensor, labels: Tensor) -> Examples:
        """These rows of the inputs, which are fetched only when asked for."""
        return Examples(_Rows(inputs, rows), labels)

    def take(self, rows: Tensor) -> Examples:
        return Examples(_Rows(self.inputs, rows), self.labels[rows], self.encoded)

    def sample(self, count: int | None) -> Examples:
        """At most so many, in a random order."""
        return self.take(torch.randperm(len(self))[:count])


@dataclass(frozen=True)
class _Rows:
    inputs: Inputs
    rows: Tensor

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Tensor) -> Tensor:
        return fetched(self.inputs, self.rows[rows])


@dataclass(frozen=True)
class Task:
    index: int
    """How many tasks came before."""
    classes: tuple[str, ...]
    """The names in this batch, new or returning."""
    train: Examples
    held_out: Examples
    """Examples of old and new classes that nothing trains on. Settings are chosen on them. There may be none."""
    known: int = 0
    """How many classes were learned before. They are the net's first."""
    heads: Tensor | None = None
    """Where the task id is given: for each of the net's classes, its task. Only classes of one task then compete."""
    everything: Examples | None = None
    """The training examples of this task and all earlier ones. Only an experiment still has them."""
    validation: Examples | None = None
    """The held-out examples that came with this task."""
    given: Tensor | None = None
    """The rows of `held_out` that the user set apart, which may be more like the inputs to come than any batch is."""
