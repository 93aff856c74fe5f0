"""Method: what to do with a task, as a plan that the engine runs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, cast

from torch import Tensor, nn

from perdure.auditing.runs import Inside
from perdure.core.net import Head, Net
from perdure.core.regrouping import Regrouping
from perdure.core.stage import Fit, Stage
from perdure.core.task import Examples, Inputs, Task
from perdure.settings.recipe import Recipe
from perdure.settings.spec import Section, TrainSpec


class Method(nn.Module, ABC):
    """All that a method remembers between tasks is parameters and buffers. Its docstring is what `describe` shows."""

    sections: ClassVar[tuple[type[Section], ...]] = ()
    """The recipe's tables that it reads."""
    defaults: ClassVar[dict[str, Any]] = {}
    """Its own values for settings that it shares with other methods."""
    keeps_inputs = False
    """Its state holds training inputs."""
    needs_old_data = False
    """It trains on `Task.everything`, so it runs in experiments alone."""
    fits_domains = True
    """It can answer old tasks' inputs when later tasks teach the same classes."""
    frozen = False
    """It learns from features, so an example learned once stays learned. Unless it `moves`, they stay valid."""
    carried: tuple[Tensor, Tensor] | None = None
    """If it has just moved the backbone: the old classes' mean features before, and its estimate of them now."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        self.choices: list[str] = []
        """What it chose from held-out data for the latest task, in words for the user."""
        self.inside = Inside()
        self.wrappers = nn.ModuleDict()

    def keeps_temperature(self, net: Net) -> bool:
        """The held-out examples do not stand for the net's classes, so they must not calibrate it."""
        return False

    @property
    def confidential(self) -> bool:
        """Its state gives too much away of single inputs, so it is stored where only the owner can read it."""
        return self.keeps_inputs

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        """Raise PerdureError for settings that cannot work together."""

    @abstractmethod
    def head(self, width: int) -> Head:
        """A head with no classes yet, for features of this width."""

    def moving(self, net: Net) -> list[str] | None:
        """The names of the backbone's tensors that it may ever change. None for all."""
        blocks = self.recipe[TrainSpec].last_blocks if TrainSpec in self.recipe else None
        return [] if self.frozen else net.backbone.last(blocks) if blocks else None

    def moves(self, net: Net, index: int) -> bool:
        """Whether the task of this index may change the features."""
        return not self.frozen

    def fed(self, net: Net, inputs: Inputs, scratch: Path, shared: Path | None = None) -> Inputs:
        """The inputs as it wants them while it `moves`. Other runs on the same ones may find them below `shared`."""
        return inputs

    def grow(self, net: Net, task: Task) -> None:
        """Make room for the task."""
        net.grow(task.classes)

    @abstractmethod
    def plan(self, net: Net, task: Task) -> list[Stage]:
        """The stages that learn the task, in order, each with its own name.

        A resumed task is planned again from the state that it had reached, and must get the same stages.
        """

    def wrapped_plan(self, net: Net, task: Task) -> list[Stage]:
        plan = [stage if task.index else _as_first(stage) for stage in self.plan(net, task)]
        for wrapper in self.wrappers.values():
            assert isinstance(wrapper, Wrapper)
            plan = wrapper.edit(plan, self, net, task)
        return plan

    def origin(self) -> Mapping[str, Tensor]:
        """The weights that the next task's training starts from, where those are not the net's own."""
        return {name: x for each in self.wrappers.values() for name, x in cast(Wrapper, each).origin().items()}

    def absorb(self, net: Net, probe: Examples, spent: Examples) -> None:
        """Let the head that is served gain from held-out examples, now that they have judged it.

        `spent` will not be seen again and may be remembered; while it `moves`, they come as inputs. `probe` judges
        later tasks too, so nothing that a later task builds on may depend on it.
        """

    def regroup(self, net: Net, regrouping: Regrouping) -> None:
        """Merge and drop classes, between two tasks.

        A method that keeps anything by class regroups it first, while the net has its old classes, and then calls this.
        """
        for wrapper in self.wrappers.values():
            cast(Wrapper, wrapper).regroup(net, regrouping)
        net.head.regroup(regrouping)
        net.classes = list(regrouping.classes)


class Wrapper(nn.Module, ABC):
    """Follows its host's name after a plus sign, and edits the host's plan. Its state is saved with the host's."""

    sections: ClassVar[tuple[type[Section], ...]] = ()
    hosts: ClassVar[type[Method]]
    """It fits the methods of this kind."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        """Raise PerdureError for settings under which it cannot work."""

    def origin(self) -> Mapping[str, Tensor]:
        """As a method's."""
        return {}

    def regroup(self, net: Net, regrouping: Regrouping) -> None:
        """As a method's, for its own state alone."""

    @abstractmethod
    def edit(self, plan: list[Stage], host: Any, net: Net, task: Task) -> list[Stage]: ...


def _as_first(stage: Stage) -> Stage:
    if not isinstance(stage, Fit) or stage.phase != "learn":
        return stage
    return replace(stage, train=stage.train.for_task(0))
