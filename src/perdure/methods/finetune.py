"""Plain fine-tuning, which the methods that train the backbone build on."""

from typing import ClassVar

from perdure.core.method import Method
from perdure.core.net import Head, Net
from perdure.core.part import Part
from perdure.core.stage import Fit, Stage
from perdure.core.task import Task
from perdure.nets.heads import Linear
from perdure.settings.spec import Section, TrainSpec


class Finetune(Method):
    """Train the whole network on each batch, with nothing to protect the old classes.

    It forgets, and the gate then refuses the update, unless the batch also holds examples of the old classes. It is
    the naive baseline that other methods are measured against.
    """

    sections: ClassVar[tuple[type[Section], ...]] = (TrainSpec,)

    def head(self, width: int) -> Head:
        return Linear(width)

    def grow(self, net: Net, task: Task) -> None:
        super().grow(net, task)
        if self.recipe[TrainSpec].random_head and isinstance(net.head, Linear):
            net.head.draw(slice(task.known, net.seen(task)))

    def fit(self, *parts: Part) -> Fit:
        """The stage that trains the whole network, with these parts."""
        return Fit("train", "learn", self.recipe[TrainSpec], parts)

    def plan(self, net: Net, task: Task) -> list[Stage]:
        return [self.fit()]
