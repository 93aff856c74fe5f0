"""What is known of one run: how it was set up, what it cost, and its figures."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import ConfigDict, Field

from perdure.auditing.doubt import Doubt
from perdure.auditing.drift import Bounded, Drift
from perdure.auditing.experts import Expert
from perdure.auditing.logits import LabelSpace, Logits, Standing, accuracy, by_label_space, standings
from perdure.auditing.matrix import Figures
from perdure.settings.spec import Spec

Scenario = Literal["class", "task", "domain"]
Preset = Literal["reduced", "paper"]


class Setup(Spec):
    """All that decides a run's result. Two runs with equal setups are the same run."""

    method: str
    benchmark: str
    scenario: Scenario
    preset: Preset
    seed: int
    order: int
    settings: dict[str, Any]
    """The whole recipe."""
    data: str
    """A digest of the data set, before it is cut into tasks."""
    classes: tuple[str, ...]
    class_tasks: tuple[int, ...]
    """For each class, the task that brings it."""
    tasks: int

    @property
    def space(self) -> LabelSpace:
        """The label space of the headline figures."""
        return "task" if self.scenario == "task" else self.settings.get("benchmark.label_space", "seen")


class Cost(Spec):
    seconds: float
    """Spent on learning. Reading the data and measuring are left out."""
    peak_bytes: int | None
    """The most memory that the process held, or that torch held on a GPU."""
    stored_bytes: int
    """The size of the net and of all that the method remembers."""


class Epoch(Spec):
    """Accuracy and the six distributional metrics on a fixed sample of the test set, after one epoch."""

    task: int
    stage: str
    epoch: int
    by_task: list[dict[str, float]]
    """For each task so far, the mean over its examples, among the classes seen so far."""
    chance: dict[str, float]


class Space(Spec):
    """The input space of a projected layer."""

    layer: str
    size: int
    free: float
    """How many of its directions can still move."""


class Merge(Spec):
    """A move along the line from a stable model, at 0, to a plastic one, at 1."""

    rule: str
    coefficient: float
    line: list[float]
    """The points at which the two losses were measured. Only an experiment has the old examples for that."""
    new_loss: list[float]
    old_loss: list[float]
    """Summed over the earlier tasks."""


class Inside(Spec):
    """What a method tells of its own workings in one task. It fills this in as it goes."""

    model_config = ConfigDict(frozen=False)
    spaces: list[Space] = Field(default_factory=list)
    merge: Merge | None = None
    doubt: Doubt | None = None
    expert: Expert | None = None
    bound: Bounded | None = Field(default=None, exclude=True)
    """It reaches users as part of the task's drift."""


class Audit(Figures):
    """The inherited figures are among the classes seen so far, or the task's own when the task id is given."""

    label_spaces: dict[LabelSpace, Figures] | None = None
    standings: list[Standing] | None = None
    """One after each task. Like `label_spaces`, they need logits."""
    forward_transfer: float | None = None
    """The mean gain on a task just before it is learned, over the untrained net."""
    accuracy_after_one_epoch: float | None = None
    """The mean over the tasks after the first."""
    intransigence: float | None = None
    """The mean over tasks of joint training's learning accuracy less this run's. It needs a joint run to pair with."""
    untrained_accuracy: float | None = None
    """Before the first task, among all classes: the zero-shot accuracy. It needs a head that has them all by then."""
    path: str | None = None
    setup: Setup | None = None
    cost: Cost | None = None
    epochs: list[Epoch] | None = None
    inside: list[Inside] | None = None
    """One for each task."""
    drift: list[Drift] | None = None
    """One for each task."""


def audit_logits(run: Logits, space: LabelSpace = "seen", first_epochs: Sequence[np.ndarray | None] = ()) -> Audit:
    """`first_epochs` has each task's logits for its own examples after one epoch, where there was one."""
    spaces = by_label_space(run)
    lower = [[cell if j <= i else None for j, cell in enumerate(row)] for i, row in enumerate(spaces[space].matrix)]
    early = [
        accuracy(logits, run.labels[run.example_tasks == task], run.competing(space, task, task))
        for task, logits in enumerate(first_epochs)
        if task and logits is not None
    ]
    return Audit(
        **dict(spaces[space].model_copy(update={"matrix": lower})),
        label_spaces=spaces,
        standings=standings(run),
        forward_transfer=_forward_transfer(run, space),
        untrained_accuracy=_untrained_accuracy(run),
        accuracy_after_one_epoch=float(np.mean(early)) if early else None,
    )


def _untrained_accuracy(run: Logits) -> float | None:
    if run.untrained is None or not np.isfinite(run.untrained).all() or not run.untrained.any():
        return None
    return float((run.untrained.argmax(1) == run.labels).mean())


def _forward_transfer(run: Logits, space: LabelSpace) -> float | None:
    if run.untrained is None or len(run.values) == 1:
        return None
    gains = []
    for task in range(1, len(run.values)):
        rows, competing = run.example_tasks == task, run.competing(space, task, task)
        before, untrained = (
            accuracy(x[rows], run.labels[rows], competing) for x in (run.values[task - 1], run.untrained)
        )
        gains.append(before - untrained)
    return None if np.isnan(gains).any() else float(np.mean(gains))
