"""Wrappers that steer any method's replay, after "The Gentle Collapse" (Anwar et al., arXiv 2606.25165)."""

from dataclasses import replace
from typing import Literal

from pydantic import Field

from perdure.core.method import Wrapper
from perdure.core.net import Net
from perdure.core.part import Part
from perdure.core.stage import Do, Fit, Stage
from perdure.core.task import Task
from perdure.errors import PerdureError
from perdure.methods.replay.rehearsal import Rehearsal
from perdure.parts.memory import MemorySpec
from perdure.parts.steering import Reading, Signal, Trend, Weigh
from perdure.settings.recipe import Recipe
from perdure.settings.spec import Section, TrainSpec


class WeightedSpec(Section):
    section = "weighted"
    metric: Literal["tlr", "log_tlr", "reciprocal_tlr", "ctl", "cm", "nkl"] = Field(
        default="log_tlr", description="The score of each replayed example."
    )
    floor: float = Field(default=0.05, gt=0, description="The weight of a perfect example, where the worst has 1 more.")
    reading: Reading = Field(
        default="scaled",
        description="scaled: 1 - metric + floor, scaled to a mean of one. added: 2 - metric, not scaled. remembered: "
        "metric + floor, scaled. whole-batch: as scaled, with the task's own examples too.",
    )


class TrendSpec(Section):
    section = "trend"
    signal: Signal = Field(default="log_tlr", description="One of the six metrics, accuracy or loss.")
    window: int = Field(default=3, ge=2, le=1000, description="Epochs over which the slope is taken.")
    uniform: float = Field(default=0.5, gt=0, le=1, description="The share of draws that stay uniform.")
    per: Literal["class", "example"] = Field(default="class", description="Whose trends are followed.")


class Weighted(Wrapper):
    """Metric-weighted replay: the worse a replayed example stands, the more its loss counts.

    Its weight is 1 - metric + floor, scaled to a mean of one over the draw. The formula is this project's own.
    """

    sections, hosts = (WeightedSpec,), Rehearsal

    def edit(self, plan: list[Stage], host: Rehearsal, net: Net, task: Task) -> list[Stage]:
        spec = self.recipe[WeightedSpec]
        return _with(Weigh(spec.metric, spec.floor, net.seen(task), spec.reading), plan) if task.index else plan


class TrendSampling(Wrapper):
    """Trend sampling: classes whose signal has been falling over the last epochs are replayed more often.

    Part of the draws go to the falling classes, in proportion to their slopes. The formula is this project's own.
    """

    sections, hosts = (TrendSpec,), Rehearsal

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        spec = recipe[TrendSpec]
        self.trend = Trend(spec.signal, spec.window, spec.uniform)

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        if (epochs := recipe[TrainSpec].epochs) < 3:
            raise PerdureError(
                f"trend needs two epochs for a slope and a third to act on it, and train.epochs is {epochs}. Raise it."
            )
        if recipe[TrendSpec].per == "example" and recipe[MemorySpec].fill == "stream":
            raise PerdureError("trend.per=example needs examples that stay, and memory.fill=stream replaces them.")

    def edit(self, plan: list[Stage], host: Rehearsal, net: Net, task: Task) -> list[Stage]:
        memory = host.memory
        memory.by_slot, self.trend.classes = self.recipe[TrendSpec].per == "example", net.seen(task)
        # Functions, because a module that held the memory would save it a second time.
        self.trend.groups, self.trend.favour = memory.groups, memory.favour
        groups = len(memory) if memory.by_slot else net.seen(task)
        clear = Do("clear the trends", "prepare", lambda net, _: self.trend.clear(groups, net.device))
        return [clear, *_with(self.trend, plan)] if task.index else plan


def _with(part: Part, plan: list[Stage]) -> list[Stage]:
    return [replace(stage, parts=(*stage.parts, part)) if isinstance(stage, Fit) else stage for stage in plan]
