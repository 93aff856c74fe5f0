"""The base of every group of settings, and the groups that recipes share."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Kind = Literal["image", "text", "vector"]
Precision = Literal["auto", "float32"]
Augmentation = Literal["none", "flip", "crop-flip", "crop-flip-brightness", "resized-crop"]
FIXED: dict[str, Any] = {"fixed": True}
"""Marks a setting that shapes stored state, so that it can only be chosen when a model is created."""


class Spec(BaseModel):
    """Settings that cannot change once validated, and that refuse unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Intake(Spec):
    """What a backbone needs of an input. Anything beyond that is cut before the input is stored."""

    kind: Kind
    size: int
    """An image's side in pixels, a text's most characters, or a vector's length."""


class Section(Spec):
    """A table of a recipe."""

    section: ClassVar[str]


class General(Section):
    """The keys at the top of a recipe, before any table."""

    section = ""
    method: str = Field(default="auto", description="How the model learns.", json_schema_extra=FIXED)
    backbone: str | None = Field(
        default=None,
        min_length=1,
        description="A timm name or a Hugging Face id; unset, the kind of data picks.",
        json_schema_extra=FIXED,
    )
    image_size: int | None = Field(
        default=None, ge=2, le=1024, description="Side in pixels; unset, the backbone's own.", json_schema_extra=FIXED
    )
    focus: float | None = Field(
        default=None,
        ge=0,
        le=4,
        description="How much a ViT favours the centre of an image; unset, auto chooses up to 1, and others have 0.",
        json_schema_extra=FIXED,
    )
    precision: Precision = Field(default="auto", description="With auto, bfloat16 where the hardware has it.")
    seed: int = Field(default=0, ge=0, description="Every random choice follows from it.")


class GateSpec(Section):
    """When an update is refused."""

    section = "gate"
    tolerance: float = Field(
        default=0.02, ge=0, le=1, description="Accuracy that old classes may lose among themselves."
    )
    confidence: float = Field(
        default=0.95, ge=0.5, le=0.9999, description="How sure the gate must be before it refuses."
    )
    separation: float = Field(
        default=0.75,
        ge=0,
        lt=1,
        description="Two-way accuracy below which a new class counts as the same as an old one.",
    )
    drift: float | None = Field(
        default=None,
        ge=0,
        description="How far one update may move the backbone's weights, as a share of their norm; unset, no limit.",
    )


class ProbeSpec(Section):
    """What the model holds out of each batch to judge later updates."""

    section = "probe"
    per_class: int = Field(
        default=20, ge=1, le=20, description="Most examples kept for a class.", json_schema_extra=FIXED
    )
    keep: Literal["inputs", "features", "nothing"] = Field(
        default="inputs",
        description="Keep the inputs, only their features (frozen backbones), or nothing.",
        json_schema_extra=FIXED,
    )


class UnknownSpec(Section):
    """When `predict` marks an input unknown."""

    section = "unknown"
    false_alarms: float = Field(
        default=0.05, gt=0, le=0.5, description="The share of known classes' inputs that may be marked unknown."
    )


PRETRAINED_RATE, SCRATCH_RATE = 3e-5, 3e-3


def _numbers(value: Any) -> Any:
    """A command line gives a list as text, and one number stands for a list of one."""
    if isinstance(value, str):
        return value.strip("[]").replace(",", " ").split()
    return [value] if isinstance(value, int | float) else value


type Numbers[T] = Annotated[tuple[T, ...], Field(min_length=1), BeforeValidator(_numbers)]


class TrainSpec(Section):
    """How a stage of gradient descent runs."""

    section = "train"
    epochs: int = Field(default=5, ge=1, description="Passes over the batch.")
    batch_size: int = Field(default=32, ge=1, description="Examples in a step.")
    optimiser: Literal["adamw", "adam", "sgd"] = Field(default="adamw", description="The update rule.")
    lr: float | None = Field(
        default=None, gt=0, description="The backbone's learning rate; unset, 3e-5 if it is pretrained and 3e-3 if not."
    )
    head_lr: float | None = Field(
        default=None, gt=0, description="The head's learning rate; unset, 3e-3 on a pretrained backbone and lr if not."
    )
    first_epochs: int | None = Field(default=None, ge=1, description="The first task's epochs; unset, the same.")
    first_lr: float | None = Field(default=None, gt=0, description="The first task's lr; unset, the same.")
    last_blocks: int | None = Field(
        default=None, ge=1, description="Train only so many blocks of a ViT; unset, all of it.", json_schema_extra=FIXED
    )
    norm_lr: float | None = Field(default=None, gt=0, description="The normalisation layers' rate; unset, lr.")
    momentum: float = Field(default=0.9, ge=0, lt=1, description="SGD's momentum.")
    weight_decay: float = Field(default=0.0, ge=0, description="Weight decay.")
    decay_head: bool = Field(default=True, description="Apply it to the head too.")
    random_head: bool = Field(
        default=False, description="A linear head's new rows start as torch draws them, and not at zero."
    )
    schedule: Literal["cosine", "constant", "milestones", "plateau"] = Field(
        default="cosine",
        description="How the rates change. plateau watches the loss on the task's held-out examples and ends at its "
        "best epoch; with none held out, it watches the training loss.",
    )
    milestones: Numbers[Annotated[float, Field(gt=0, lt=1)]] = Field(
        default=(0.7, 0.9), description="With that schedule, the shares of the epochs after which the rates drop."
    )
    drop: float = Field(default=0.2, gt=0, le=1, description="The factor by which they drop.")
    patience: int = Field(default=6, ge=1, description="So many epochs with no better loss are a plateau.")
    plateaus: int = Field(default=10, ge=1, description="The rates drop at each, and training ends at so many.")
    augment: Augmentation = Field(
        default="none", description="none, flip, crop-flip, crop-flip-brightness or resized-crop. For images."
    )

    def rates(self, pretrained: bool) -> tuple[float, float]:
        """The backbone's and the head's."""
        rate = self.lr or (PRETRAINED_RATE if pretrained else SCRATCH_RATE)
        return rate, self.head_lr or (SCRATCH_RATE if pretrained else rate)

    def for_task(self, index: int) -> TrainSpec:
        """With the first task's own epochs and rate in place, if it is that one."""
        first = {"epochs": self.first_epochs or self.epochs, "lr": self.first_lr or self.lr}
        return self.model_copy(update=({} if index else first) | {"first_epochs": None, "first_lr": None})
