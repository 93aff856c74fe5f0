"""Stage: one named step of a method's plan."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from perdure.core.net import Net
from perdure.core.part import Part
from perdure.core.task import Examples, Task
from perdure.settings.spec import TrainSpec

Phase = Literal["prepare", "learn", "refine", "consolidate"]
"""Where a stage stands in a plan, so that a wrapper can put its own stages between those of any host."""


@dataclass(frozen=True)
class Fit:
    """Gradient descent on the task's training examples."""

    name: str
    phase: Phase
    train: TrainSpec
    parts: tuple[Part, ...] = ()
    examples: Examples | None = None
    """Others to train on instead."""
    rehearsed: int = 0
    """So many slots of a memory are shuffled in with the examples. A part fetches each step's."""
    head_only: bool = False
    frozen: frozenset[str] = frozenset()
    """The names of weights that stay. Where there are any, a norm that is not trained keeps its statistics too."""
    lasting: tuple[Part, ...] = ()
    """Those of its parts that stay when a wrapper lifts the stage's protection."""
    keep_best: bool = True
    """With the plateau schedule, end at the epoch with the least validation loss."""


@dataclass(frozen=True)
class Do:
    """One function call."""

    name: str
    phase: Phase
    action: Callable[[Net, Task], None]


Stage = Fit | Do
