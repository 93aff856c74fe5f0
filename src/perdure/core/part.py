"""Part: one reusable behaviour inside training."""

from dataclasses import dataclass, field

from torch import Tensor, nn

from perdure.core.net import Net
from perdure.core.task import Task


@dataclass
class Step:
    """One step of gradient descent, filled in as it goes."""

    net: Net
    task: Task
    epoch: int
    inputs: Tensor
    labels: Tensor
    features: Tensor = field(init=False)
    scores: Tensor = field(init=False)


class Part(nn.Module):
    """The engine calls these hooks in this order. A part that has state is a child of its method, and saved with it."""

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
