"""The JSON that a model folder holds. docs/store.md describes the format."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from perdure.auditing.verdict import Verdict
from perdure.settings.spec import Spec

FORMAT = 1
FILE_NAME = r"^(objects|probe)/[0-9a-f]{64}\.(json|safetensors)$"
FileName = Annotated[str, StringConstraints(pattern=FILE_NAME)]
"""A stored file: its folder, the SHA-256 of its content, and its type. The pattern keeps it inside the model."""


class Files(Spec):
    backbone: FileName
    head: FileName
    method: FileName
    ledger: FileName
    """The fingerprints and labels of the examples that this version added."""
    answers: FileName
    """This version's predictions for the held-out examples, which later updates are compared with."""
    probe: FileName | None
    """The probe's fingerprints and labels, and its features if the backbone is frozen."""
    probe_inputs: dict[int, FileName]
    """The probe's inputs, by the position of their class."""
    top: FileName | None = None
    """Where only the backbone's last blocks are trained, they are here, so that versions share the rest."""
    update: FileName | None = None
    """A sketch of how this version's training moved the backbone, which later updates are compared with."""


class Version(Spec):
    number: int
    parent: int | None
    classes: tuple[str, ...]
    examples: tuple[int, ...]
    """How many examples of each class this version and its ancestors learned."""
    tasks: tuple[tuple[int, ...], ...]
    """The positions of the classes in each task that this version added: one for an update, and all of a run's."""
    recipe: dict[str, Any]
    backbone: dict[str, Any]
    libraries: dict[str, str]
    forced: bool
    """The gate refused this version, and the user overrode it."""
    files: Files
    places: tuple[int, ...] | None = None
    """After a merge or a drop of classes: where each of the parent's went, or -1. Otherwise they stay in place."""

    @model_validator(mode="after")
    def _follows_its_parent(self) -> Self:
        if self.parent is not None and self.parent >= self.number:
            raise ValueError("a version's number must be greater than its parent's")
        return self


class Decision(Spec):
    """One attempt to learn a batch, and what the gate made of it."""

    new_classes: tuple[str, ...]
    returning_classes: tuple[str, ...]
    examples: int
    choices: tuple[str, ...]
    """What the method chose from held-out data, in words."""
    verdict: Verdict
    renamed: dict[str, str] = Field(default_factory=dict)
    """From old names to new ones, where that is all that happened."""
    merged: dict[str, str] = Field(default_factory=dict)
    """Likewise, from classes to those that took them in."""
    dropped: tuple[str, ...] = ()

    @property
    def edited(self) -> bool:
        """The classes were edited, and no batch was learned."""
        return bool(self.renamed or self.merged or self.dropped)


class Event(Spec):
    action: Literal["accepted", "forced", "refused", "rolled back"]
    before: int | None
    version: int
    """The current version afterwards."""
    decision: FileName | None = None
    time: datetime = Field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))


class Index(Spec):
    """The only file that is ever replaced. Writing it is what makes a change happen."""

    format: int = FORMAT
    versions: dict[int, FileName] = Field(default_factory=dict)
    events: tuple[Event, ...] = ()
    pruned: tuple[int, ...] = ()
    """The versions whose weights, state and probe are gone. What later versions and the log read of them stays."""

    @property
    def current(self) -> int | None:
        return self.events[-1].version if self.events else None

    @property
    def next_number(self) -> int:
        """Numbers are never reused, so it follows the greatest and not the current one."""
        return max(self.versions, default=0) + 1
