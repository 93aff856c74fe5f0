"""Averaged gradient episodic memory."""

from dataclasses import replace

import torch

from perdure.core.net import Net
from perdure.core.part import Part, Step
from perdure.core.stage import Stage
from perdure.core.task import Task
from perdure.methods.replay.rehearsal import Rehearsal
from perdure.parts.memory import Memory, MemorySpec
from perdure.parts.replay import Replay, ReplaySpec
from perdure.settings.spec import TrainSpec


class Constrain(Part):
    """Removes from the gradient whatever part of it would raise the loss on a draw from the memory."""

    def __init__(self, memory: Memory, spec: ReplaySpec) -> None:
        super().__init__()
        self.replay = Replay(memory, spec)

    def gradient(self, step: Step) -> None:
        blank = {name: getattr(step, name)[:0] for name in ("rows", "inputs", "labels", "shares")}
        recalled = replace(step, **blank)
        self.replay.batch(recalled)
        if not len(recalled.slots):
            return
        if len(recalled.slots) == 1:
            # BatchNorm cannot take one example alone.
            self.replay.batch(recalled)
        gradients = {weight: weight.grad for weight in step.net.parameters() if weight.grad is not None}
        references = torch.autograd.grad(recalled.forward(), list(gradients), materialize_grads=True)
        pairs = list(zip(gradients.values(), references, strict=True))
        overlap, length = torch.stack(
            [torch.stack([g.flatten() @ r.flatten(), r.square().sum()]) for g, r in pairs]
        ).sum(0)
        excess = (overlap / length).nan_to_num(0.0, 0.0, 0.0).clamp(max=0)
        for gradient, reference in pairs:
            gradient.addcmul_(reference, excess, value=-1)


class Agem(Rehearsal):
    """A-GEM: take no step that would raise the loss on a draw from the memory.

    With g the batch's gradient and r the draw's, g becomes g - (g.r / r.r) r wherever g.r < 0 (Chaudhry et al., 2019).
    The guarantee holds for plain SGD. Momentum and Adam change the step after it has been projected.
    """

    sections = (TrainSpec, MemorySpec, ReplaySpec)

    def plan(self, net: Net, task: Task) -> list[Stage]:
        parts = [Constrain(self.memory, self.recipe[ReplaySpec])] if task.index else []
        return self.remembering(self.fit(*parts))
