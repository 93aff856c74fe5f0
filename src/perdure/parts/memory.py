"""The one replay memory. It holds inputs as they came, and each draw is augmented afresh."""

from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from perdure.core.net import Net
from perdure.core.part import Step
from perdure.core.regrouping import Regrouping
from perdure.core.task import Examples, Inputs, Task, stacked
from perdure.ops.herding import herd
from perdure.ops.transfer import rows_of, sent
from perdure.settings.spec import FIXED, Section


class MemorySpec(Section):
    section = "memory"
    size: int = Field(default=500, ge=1, description="How many examples are kept.", json_schema_extra=FIXED)
    per_class: int | None = Field(
        default=None,
        ge=1,
        description="Keep so many of each class instead. For balanced and herding.",
        json_schema_extra=FIXED,
    )
    fill: Literal["reservoir", "stream", "balanced", "herding"] = Field(
        default="reservoir",
        description="reservoir: a uniform sample, taken after each task. stream: the same, taken during training. "
        "balanced: equally many of each class, at random. herding: those closest to the class's mean feature.",
        json_schema_extra=FIXED,
    )


@dataclass(frozen=True)
class _Joined:
    first: Inputs
    second: Inputs

    def __len__(self) -> int:
        return len(self.first) + len(self.second)

    def __getitem__(self, rows: Tensor) -> Tensor:
        later = rows >= len(self.first)
        wanted = ((self.first, rows[~later]), (self.second, rows[later] - len(self.first)))
        batches = [inputs[some] for inputs, some in wanted if len(some)]
        together = stacked(*(sent(batch, batches[-1].device) for batch in batches))
        return rows_of(together, later.argsort(stable=True).argsort())


class Memory(nn.Module):
    inputs: Tensor
    labels: Tensor
    logits: Tensor
    """(slots, classes) scores from when each example entered. NaN where there was no such class, or none were kept."""
    places: Tensor
    """For a fill by class: how far down its batch's picks each example came, as a share of that batch."""
    offered: Tensor
    odds: Tensor
    """The chance that a draw is of each group. Empty for uniform draws."""

    def __init__(self, spec: MemorySpec, keeps_logits: bool = False) -> None:
        super().__init__()
        self.spec, self.keeps_logits = spec, keeps_logits
        self.by_slot = False
        for name in ("inputs", "places", "odds"):
            self.register_buffer(name, torch.empty(0))
        self.register_buffer("labels", torch.empty(0, dtype=torch.long))
        self.register_buffer("logits", torch.empty(0, 0))
        self.register_buffer("offered", torch.zeros((), dtype=torch.long))

    def __len__(self) -> int:
        return len(self.labels)

    def examples(self) -> Examples:
        return Examples(self.inputs, self.labels.cpu())

    def beside(self, examples: Examples) -> Examples:
        """These examples, and the memory's of every other class."""
        others = self.examples().take(torch.isin(self.labels.cpu(), examples.labels, invert=True).nonzero()[:, 0])
        return Examples(_Joined(examples.inputs, others.inputs), torch.cat([examples.labels, others.labels]))

    def groups(self) -> Tensor:
        """Each slot's group: its class, or itself."""
        return torch.arange(len(self), device=self.labels.device) if self.by_slot else self.labels

    def favour(self, odds: Tensor) -> None:
        self.odds = odds.to(self.labels.device)

    def draw(self, count: int) -> Tensor:
        """Slots: all different if the draw is uniform, and with replacement if some groups are favoured."""
        if not len(self.odds):
            return torch.randperm(len(self))[:count]
        groups = self.groups()
        odds = self.odds[groups] / groups.bincount()[groups]
        return odds.multinomial(min(count, len(self)), replacement=True).cpu()

    def join(self, step: Step, slots: Tensor, share: float) -> None:
        """Add these slots' examples to the step's batch, each with this share of the loss."""
        step.slots = torch.cat([step.slots, slots])
        step.inputs = stacked(step.inputs, rows_of(self.inputs, slots))
        step.labels = torch.cat([step.labels, rows_of(self.labels, slots)])
        step.shares = F.pad(step.shares, (0, len(slots)), value=share)

    def offer(self, examples: Examples, net: Net, scores: Tensor | None = None) -> None:
        """Reservoir sampling: every example ever offered is equally likely to be held."""
        numbers = int(self.offered) + torch.arange(len(examples))
        # The count stays on the host from here on, where a step can read it without waiting for a GPU.
        self.offered = self.offered.cpu() + len(examples)
        lucky = (torch.rand(len(examples), dtype=torch.float64) * (numbers + 1)).long()
        slots = torch.where(numbers < self.spec.size, numbers, lucky)
        rows = (slots < self.spec.size).nonzero()[:, 0]
        # Of two examples for one slot, the later stays.
        if winners := dict(zip(slots[rows].tolist(), rows.tolist(), strict=True)):
            slots, rows = torch.tensor(sorted(winners.items())).T
            # Where a class was dropped, the slots that it left are filled from the first on.
            slots = slots.minimum(len(self) - 1 + (slots >= len(self)).cumsum(0))
            self._put(slots, examples.take(rows), net, None if scores is None else rows_of(scores, rows))

    def fill(self, net: Net, task: Task) -> None:
        """Take in a task that has been learned."""
        if self.spec.fill == "reservoir":
            self.offer(task.train, net)
        elif self.spec.fill != "stream" and len(task.train):
            self._fill_by_class(net, task.train, self.spec.per_class or max(1, self.spec.size // net.seen(task)))

    def regroup(self, regrouping: Regrouping) -> None:
        stay, labels = regrouping.labels(self.labels)
        if self.offered == len(self):
            self.offered.fill_(len(labels))
        self.inputs, self.labels, self.logits, self.odds = self.inputs[stay], labels, self.logits[stay], self.odds[:0]
        if len(self.places):
            self.places = self.places[stay]
        if self.logits.shape[1]:
            # A merged class scored as the better of its two, of those that there were at the time.
            best = regrouping.reduced(self.logits.T.nan_to_num(-torch.inf), "amax").T
            met = regrouping.reduced(self.logits.T.isfinite().float(), "amax").T
            self.logits = best.where(met > 0, torch.nan).contiguous()

    def _fill_by_class(self, net: Net, examples: Examples, quota: int) -> None:
        features = net.all_features(examples) if self.spec.fill == "herding" else None
        picks, places = [], [self.places.cpu()]
        for label in examples.labels.unique():
            rows = (examples.labels == label).nonzero()[:, 0]
            picks.append(rows[torch.randperm(len(rows))[:quota] if features is None else herd(features[rows], quota)])
            # A class that comes back then keeps each batch's first picks, in proportion to the batches' sizes.
            places.append((torch.arange(len(picks[-1])) + 0.5) / len(rows))
        rows = torch.cat(picks)
        self._put(len(self) + torch.arange(len(rows)), examples.take(rows), net)
        self.places = torch.cat(places).to(self.labels.device)
        order = self.places.argsort(stable=True)
        order = order[self.labels[order].argsort(stable=True)]
        ranks = torch.arange(len(self), device=order.device) - torch.searchsorted(
            self.labels[order], self.labels[order]
        )
        for name in ("inputs", "labels", "logits", "places"):
            setattr(self, name, getattr(self, name)[order[ranks < quota]])

    def _put(self, slots: Tensor, examples: Examples, net: Net, scores: Tensor | None = None) -> None:
        """Fill these slots, which are in rising order and may run on past the last."""
        if not self.keeps_logits:
            scores = torch.empty(len(slots), 0)
        elif scores is None:
            scores = net.scores(examples)
        inputs = sent(examples.inputs[torch.arange(len(slots))], net.device)
        held, added = len(self), int((slots >= len(self)).sum())
        if added or self.inputs.shape[1:] != inputs.shape[1:]:
            both = stacked(self.inputs, inputs)
            self.inputs, inputs = both[: held + added].clone(memory_format=torch.contiguous_format), both[held:]
            self.labels = F.pad(self.labels, (0, added))
        if added or scores.shape[1] > self.logits.shape[1]:
            logits = self.logits.new_full((held + added, scores.shape[1]), torch.nan)
            logits[:held, : self.logits.shape[1]] = self.logits
            self.logits = logits
        slots = sent(slots, net.device)
        self.inputs[slots], self.labels[slots] = inputs, sent(examples.labels, net.device)
        self.logits[slots] = sent(scores, net.device)
