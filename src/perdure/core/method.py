"""Method: what to do with a task, as a plan that the engine runs."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import nn

from perdure.core.net import Head, Net
from perdure.core.stage import Stage
from perdure.core.task import Examples, Task
from perdure.settings.recipe import Recipe
from perdure.settings.spec import Section


class Method(nn.Module, ABC):
    """All that a method remembers between tasks is parameters and buffers. Its docstring is what `describe` shows."""

    sections: ClassVar[tuple[type[Section], ...]] = ()
    """The recipe's tables that it reads."""
    frozen = False
    """It never changes the backbone, so features stay valid and an example learned once stays learned."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        self.choices: list[str] = []
        """What it chose from held-out data for the latest task, in words for the user."""

    @abstractmethod
    def head(self, width: int) -> Head:
        """A head with no classes yet, for features of this width."""

    def grow(self, net: Net, task: Task) -> None:
        """Make room for the task."""
        net.grow(task.classes)

    @abstractmethod
    def plan(self, net: Net, task: Task) -> list[Stage]:
        """The stages that learn the task, in order."""

    def absorb(self, net: Net, probe: Examples, spent: Examples) -> None:
        """Let the head that is served gain from held-out examples, now that they have judged it.

        `spent` will not be seen again and may be remembered. `probe` judges later tasks too, so nothing that a later
        task builds on may depend on it.
        """
