"""Ways to bring a memory into training."""

import torch
from pydantic import Field

from perdure.core.part import Part, Step
from perdure.ops.transfer import rows_of
from perdure.parts.memory import Memory
from perdure.settings.spec import Section


class ReplaySpec(Section):
    section = "replay"
    examples: int | None = Field(
        default=None, ge=1, description="How many are drawn from the memory for a step; unset, train.batch_size."
    )


class Replay(Part):
    """Joins a draw to each batch. Its mean loss counts `weight` times, or else every example counts the same."""

    def __init__(self, memory: Memory, spec: ReplaySpec, weight: float | None = None) -> None:
        super().__init__()
        self.memory, self.spec, self.weight = memory, spec, weight

    def batch(self, step: Step) -> None:
        if not len(self.memory):
            return
        slots = self.memory.draw(self.spec.examples or step.train.batch_size)
        self.memory.join(step, slots, (self.weight or 0) / len(slots))
        if self.weight is None:
            step.shares = torch.full_like(step.shares, 1 / len(step.shares))


class Rehearse(Part):
    """Fetches the slots that the engine shuffled in with the examples: see `Fit.rehearsed`."""

    def __init__(self, memory: Memory) -> None:
        super().__init__()
        self.memory = memory

    def batch(self, step: Step) -> None:
        slots, step.slots = step.slots, step.slots[:0]
        if len(slots):
            slots = self.memory.draw(len(slots)) if len(self.memory.odds) else slots
            self.memory.join(step, slots, 1 / (len(step.rows) + len(slots)))


class Offer(Part):
    """Offers each example once, in an epoch of its own, so that the memory holds no repeats and fills evenly."""

    def __init__(self, memory: Memory) -> None:
        super().__init__()
        self.memory = memory

    def observe(self, step: Step) -> None:
        due = (step.rows % step.train.epochs == step.epoch).nonzero()[:, 0]
        self.memory.offer(step.task.train.take(step.rows[due]), step.net, rows_of(step.scores, due))
