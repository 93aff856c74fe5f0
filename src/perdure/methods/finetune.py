"""Plain fine-tuning."""

from perdure.core.method import Method
from perdure.core.net import Head, Net
from perdure.core.stage import Fit, Stage
from perdure.core.task import Task
from perdure.nets.heads import Linear
from perdure.settings.spec import TrainSpec


class Finetune(Method):
    """Train the whole network on each batch, with nothing to protect the old classes.

    It forgets, and the gate then refuses the update, unless the batch also holds examples of the old classes. It is
    the baseline that other methods are measured against.
    """

    sections = (TrainSpec,)

    def head(self, width: int) -> Head:
        return Linear(width)

    def plan(self, net: Net, task: Task) -> list[Stage]:
        return [Fit("train", "learn", self.recipe[TrainSpec])]
