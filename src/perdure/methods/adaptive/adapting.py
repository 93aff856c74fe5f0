"""What the recipes share that train some of the backbone, and then solve for a head."""

from pathlib import Path

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from perdure.core.net import Net
from perdure.core.part import Part, Step
from perdure.core.stage import Fit
from perdure.core.state import Shelf
from perdure.core.task import Inputs, Task, contest
from perdure.methods.frozen.closed_form import ClosedForm
from perdure.nets.prefix import Prefixed, last_block
from perdure.nets.vision import Vit
from perdure.settings.recipe import Recipe
from perdure.settings.spec import Section, TrainSpec

CHUNK = 32
"""Inputs at a time, where the last block is all that is left to compute."""
PLENTY = 32
"""Examples of a class, past which the rate falls in proportion. A long pull on a few classes costs the others."""


class AdaptSpec(Section):
    section = "adapt"
    epochs: int = Field(default=3, ge=1, description="Passes of AdamW over the batch, on a cosine schedule.")
    batch_size: int = Field(default=16, ge=1, description="Examples in a step.")
    lr: float = Field(default=3e-4, gt=0, description=f"The learning rate, for up to {PLENTY} examples a class.")
    scale: float = Field(default=16, gt=0, description="Training takes this times the cosine with a class's mean.")
    patches: float = Field(
        default=0.25, gt=0, le=1, description="The share of a ViT's patches that its last block sees in a step."
    )


class TowardsMeans(Part):
    """Cross-entropy on the cosines with class means that stay where they are, so that features move little."""

    def __init__(self, shelf: Shelf, spec: AdaptSpec) -> None:
        super().__init__()
        self.shelf, self.spec = shelf, spec

    def batch(self, step: Step) -> None:
        if isinstance(step.net.backbone, Vit):
            step.around.append(step.net.backbone.thinned(self.spec.patches))

    def loss(self, step: Step, loss: Tensor) -> Tensor:
        cosines = F.normalize(step.features) @ F.normalize(self.shelf["means"]).T
        logits = contest(self.spec.scale * cosines, step.labels, step.task.heads)
        step.losses = F.cross_entropy(logits, step.labels, reduction="none")
        return step.losses @ step.shares


class Adapting(ClosedForm):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.pending = Shelf()
        """What the stages of one task hand to each other. Training needs `means`."""

    def fed(self, net: Net, inputs: Inputs, scratch: Path, shared: Path | None = None) -> Inputs:
        """Where only a ViT's last block can move, the blocks before it run once."""
        if (start := last_block(net, self.moving(net))) is None:
            return inputs
        net.backbone.chunk = CHUNK
        return Prefixed(inputs, net, start, shared, scratch, torch.float16)

    def adaptation(self, net: Net, task: Task) -> Fit:
        spec, each = self.recipe[AdaptSpec], len(task.train) / max(len(task.train.labels.unique()), 1)
        train = TrainSpec(epochs=spec.epochs, batch_size=spec.batch_size, lr=spec.lr * min(1, PLENTY / max(each, 1)))
        head = frozenset(name for name, _ in net.head.named_parameters(prefix="head"))
        return Fit("adapt", "learn", train, (TowardsMeans(self.pending, spec),), frozen=head)
