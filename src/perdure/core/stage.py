"""Stage: one named step of a method's plan."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from perdure.core.net import BatchNorm, Net
from perdure.core.part import Part, Step
from perdure.core.task import Examples, Task, fetched
from perdure.ops.transfer import sent
from perdure.settings.spec import TrainSpec

Phase = Literal["prepare", "learn", "refine", "consolidate"]
"""Where a stage stands in a plan, so that a wrapper can put its own stages between those of any host."""


@dataclass(frozen=True)
class Fit:
    """Gradient descent on the task's training examples."""

    name: str
    phase: Phase
    train: TrainSpec
    parts: tuple[Part, ...] = ()
    examples: Examples | Callable[[], Examples] | None = None
    """Others to train on instead. A function gives those that an earlier stage of the plan makes."""
    rehearsed: int = 0
    """So many slots of a memory are shuffled in with the examples. A part fetches each step's."""
    head_only: bool = False
    frozen: frozenset[str] = frozenset()
    """The names of weights that stay. Where there are any, a norm that is not trained keeps its statistics too."""
    lasting: tuple[Part, ...] = ()
    """Those of its parts that stay when a wrapper lifts the stage's protection."""
    keep_best: bool = True
    """With the plateau schedule, end at the epoch with the least validation loss."""
    moves_statistics: bool = False
    """With `head_only`, the backbone still runs in training mode."""

    def data(self, task: Task) -> Examples:
        given = self.examples() if callable(self.examples) else self.examples
        return task.train if given is None else given

    def batches(self, task: Task) -> int:
        return math.ceil((len(self.data(task)) + self.rehearsed) / self.train.batch_size)

    def steps(self, net: Net, task: Task, epoch: int = 0) -> Iterator[Step]:
        """One epoch's, in a random order, once the parts have had their say on each batch."""
        examples, batches = self.data(task), self.batches(task)
        if not batches:
            return
        order, device, total = torch.randperm(len(examples) + self.rehearsed), net.device, self.train.epochs * batches
        # Batches of nearly equal size, so that 33 examples at 32 never leave one alone.
        size, larger = divmod(len(order), batches)
        sizes = torch.tensor([size + 1] * larger + [size] * (batches - larger))
        # What is small is made for the whole epoch. Step by step, it would take a tenth of a small network's time.
        own, places = order < len(examples), torch.arange(batches).repeat_interleave(sizes)
        rows, counts = order[own], places[own].bincount(minlength=batches)
        labels, shares = sent(examples.labels[rows], device), sent((1 / sizes)[places[own]], device)
        pieces = (x.split(counts.tolist()) for x in (rows, labels, shares))
        replayed = (order[~own] - len(examples)).split((sizes - counts).tolist())
        for done, (slots, rows, labels, shares) in enumerate(zip(replayed, *pieces, strict=True), epoch * batches):
            inputs = sent(fetched(examples.inputs, rows) if rows.numel() else torch.empty(0), device)
            step = Step(net, task, self.train, self.parts, epoch, rows, slots, inputs, labels, shares)
            step.done, step.encoded, step.drawn = done / total, examples.encoded, rows.numel() + slots.numel()
            for part in self.parts:
                part.batch(step)
            yield step

    def inputs(self, net: Net, task: Task) -> Iterator[Tensor]:
        return (step.inputs for step in self.steps(net, task))

    def trained_norms(self, net: Net) -> list[BatchNorm]:
        """The BatchNorm layers whose running statistics it may move."""
        layers = [(path, layer) for path, layer in net.named_modules() if isinstance(layer, BatchNorm)]
        frozen = self.frozen if not self.moves_statistics else ()
        return [x for path, x in layers if not (frozen and all(name in frozen for name, _ in x.named_parameters(path)))]


@dataclass(frozen=True)
class Do:
    """One function call."""

    name: str
    phase: Phase
    action: Callable[[Net, Task], None]


Stage = Fit | Do
