"""Part: one reusable behaviour inside training."""

from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from perdure.core.net import Net
from perdure.core.task import Task, contest
from perdure.ops.augment import augmented
from perdure.settings.spec import TrainSpec


@dataclass
class Step:
    """One step of gradient descent, filled in as it goes. Examples from a memory come last in the batch."""

    net: Net
    task: Task
    train: TrainSpec
    parts: tuple[Part, ...]
    epoch: int
    rows: Tensor
    """Where the batch's own examples are among the stage's."""
    slots: Tensor
    """Where its replayed examples are in the memory."""
    inputs: Tensor
    labels: Tensor
    shares: Tensor
    """(batch,) each example's coefficient in the loss."""
    excluded: Tensor | None = None
    """(batch, classes), true for the classes that an example's cross-entropy leaves out."""
    done: float = 0.0
    """The share of the stage's steps that came before."""
    around: list[AbstractContextManager[None]] = field(default_factory=list)
    """The net is called inside these."""
    drawn: int = 0
    """How many of the epoch's examples it accounts for."""
    encoded: bool = False
    """The inputs are already features."""
    optimiser: torch.optim.Optimizer | None = None
    features: Tensor = field(init=False)
    scores: Tensor = field(init=False)
    losses: Tensor = field(init=False)
    """(batch,) each example's own loss."""

    @property
    def replayed(self) -> slice:
        return slice(len(self.rows), None)

    @property
    def contest(self) -> Tensor:
        """The scores, with -inf for the classes that a given task id rules out."""
        return contest(self.scores, self.labels, self.task.heads)

    def forget_momentum(self) -> None:
        for state in self.optimiser.state.values() if self.optimiser else ():
            for name in state.keys() & {"momentum_buffer", "exp_avg"}:
                state[name].zero_()

    def forward(self) -> Tensor:
        """Augment the batch, score it, and return the loss that the parts make of it."""
        self.inputs = augmented(self.inputs, "none" if self.encoded else self.train.augment)
        with ExitStack() as stack:
            while self.around:
                stack.enter_context(self.around.pop(0))
            self.features = self.inputs if self.encoded else self.net.features(self.inputs)
            self.scores = self.net.head(self.features)
        scores = self.contest if self.excluded is None else self.contest.masked_fill(self.excluded, -torch.inf)
        self.losses = F.cross_entropy(scores, self.labels, reduction="none")
        loss = self.losses @ self.shares
        for part in self.parts:
            loss = part.loss(self, loss)
        return loss


class Part(nn.Module):
    """The engine calls these hooks in this order. A part that has state is a child of its method, and saved with it."""

    signature: str | None = None
    """For a part that keeps no state in a first task: all that decides what it does there. Runs can then share it."""

    def batch(self, step: Step) -> None:
        """Change the inputs or labels, before the forward pass."""

    def loss(self, step: Step, loss: Tensor) -> Tensor:
        """Add to the loss so far, which starts as cross-entropy, or replace it."""
        return loss

    def gradient(self, step: Step) -> None:
        """Edit the gradients, before the optimiser uses them."""

    def update(self, step: Step) -> None:
        """Edit the weights that the optimiser has just moved."""

    def observe(self, step: Step) -> None:
        """Look at the finished step, after every part's `update`."""

    def epoch_end(self, step: Step) -> None:
        """Act after an epoch, given its last step."""
