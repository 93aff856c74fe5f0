"""Merge-and-Bound's settings."""

from typing import Literal

from pydantic import Field

from perdure.parts.statistics import Treatment
from perdure.settings.spec import Section


class BoundSpec(Section):
    section = "bound"

    across: bool = Field(default=True, description="Start each task from a merge of all earlier tasks' backbones.")
    moving: float | None = Field(
        default=None, gt=0, le=1, description="The newest backbone's share in that merge; unset, 1/t."
    )
    least_share: float = Field(default=0.0, ge=0, le=1, description="A floor under 1/t, for a small first task.")
    old_rows: Literal["base", "latest"] = Field(
        default="base", description="Start an old class's row as its own task left it, or as the latest did."
    )
    scale: Literal["latest", "merged"] = Field(default="latest", description="Likewise for a head's learned scale.")
    teacher: Literal["previous", "base"] = Field(default="previous", description="The model that a host distils.")

    within: bool = Field(default=True, description="End each task with the mean of its checkpoints.")
    average_every: int = Field(default=1, ge=1, description="Epochs between two checkpoints.")
    average_from: float = Field(default=0.0, ge=0, le=1, description="Leave out this first share of the epochs.")
    average_first_from: float | None = Field(
        default=None, ge=0, le=1, description="The same for the first task; unset, it is not averaged."
    )

    bounded: bool = Field(
        default=True, description="Keep the weights in a ball around those that the task starts from."
    )
    bound_every: int = Field(default=1, ge=1, description="Epochs between two checks. The last epoch has one too.")
    reach: float = Field(
        default=0.5, ge=0, description="The radius, as a share of the measured size of an unbounded update."
    )
    radius: float | None = Field(default=None, ge=0, description="A radius of your own instead, as a distance.")
    relative_radius: float | None = Field(default=None, ge=0, description="Or as a share of the weights' norm.")
    keep_momentum: bool = Field(default=True, description="Keep the optimiser's momentum when the bound acts.")

    statistics: Treatment = Field(
        default="continued",
        description="BatchNorm's pass over the training set, after averaging. It goes on from the running statistics, "
        "or resets them first, or replaces them with the plain mean of its batches, or is left out.",
    )
    statistics_batches: int | None = Field(default=None, ge=1, description="End that pass after so many batches.")
    statistics_balanced: bool = Field(default=False, description="Draw equally from each class for it.")
