"""Continual model merging."""

from typing import Literal

from pydantic import Field

from perdure.auditing.experts import Coefficients
from perdure.core.net import Net
from perdure.core.stage import Fit, Stage
from perdure.core.task import Task
from perdure.methods.merging.running import RunningMerge
from perdure.parts.experts import Align, Clipped, adapted
from perdure.settings.recipe import Recipe
from perdure.settings.spec import Section, TrainSpec


class CmmSpec(Section):
    section = "cmm"
    coefficient: Literal["fixed", "1/t", "floor"] = Field(
        default="fixed", description="The expert's share in task t: cmm.share, 1/t, or the larger of 1/t and cmm.floor."
    )
    share: float = Field(default=0.4, ge=0, le=1, description="The fixed share.")
    floor: float = Field(default=0.2, ge=0, le=1, description="The least share, with that schedule.")
    align: Literal["off", "previous", "expert"] = Field(
        default="previous",
        description="Whose features the merged model is drawn to: the previous model's or the expert's.",
    )
    align_lr: float = Field(default=1e-7, gt=0, description="The rate of that pass.")


class Cmm(RunningMerge):
    """Train in tangent space from the merged model, merge by the optimiser's second moment, and align.

    Phan, Cha, Tran and Lei, 2025, after the authors' code. Alignment is one epoch on the task's inputs that moves the
    last projection alone. Departures: only the last block is trained unless experts.blocks says otherwise; a weight
    with no importance on either side gets the plain blend; alignment has no weight decay. The floor schedule, the
    expert as teacher, and class means for a backbone that cannot read names are this project's own definitions.
    """

    sections = (*RunningMerge.sections, CmmSpec)

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.cmm, self.align = recipe[CmmSpec], Align()

    def share(self, count: int) -> float:
        return {"fixed": self.cmm.share, "1/t": 1 / count, "floor": max(1 / count, self.cmm.floor)}[
            self.cmm.coefficient
        ]

    def merge(self, net: Net, task: Task) -> Coefficients:
        self.align.teacher = (adapted(net).moves.detach() if self.cmm.align == "expert" else self.previous).clone()
        return super().merge(net, task)

    def refinement(self, net: Net, task: Task) -> list[Stage]:
        if not task.index or self.cmm.align == "off":
            return []
        usual = self.recipe[TrainSpec].model_dump(include={"batch_size", "augment"})
        train = TrainSpec(epochs=1, head_lr=self.cmm.align_lr, schedule="constant", **usual)
        return [Fit("align", "refine", train, (self.align, Clipped(1.0)), task.train, head_only=True)]

    def finish(self, net: Net, task: Task) -> None:
        super().finish(net, task)
        self.align.teacher = self.align.teacher.new_zeros(0)
