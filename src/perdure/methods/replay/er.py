"""Experience replay."""

from perdure.core.net import Net
from perdure.core.stage import Stage
from perdure.core.task import Task
from perdure.methods.replay.rehearsal import Rehearsal
from perdure.parts.memory import MemorySpec
from perdure.parts.replay import Replay, ReplaySpec
from perdure.settings.spec import TrainSpec


class Er(Rehearsal):
    """Experience replay: train on each batch joined with a random draw from a memory of old examples.

    Chaudhry et al., 2019. Each example is offered to the memory once, and replay starts with the second task.
    """

    sections = (TrainSpec, MemorySpec, ReplaySpec)

    def plan(self, net: Net, task: Task) -> list[Stage]:
        parts = [Replay(self.memory, self.recipe[ReplaySpec])] if task.index else []
        return self.remembering(self.fit(*parts))
