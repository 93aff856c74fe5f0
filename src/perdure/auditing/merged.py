"""What `perdure merge` and `perdure classes --add` return."""

from perdure.settings.spec import Spec


class Origin(Spec):
    """A model that the result was made from."""

    model: str
    version: int
    classes: int
    n: int
    """Its held-out examples that the result still has."""
    before: float | None
    """Its own accuracy on them. None if there are none."""
    after: float | None
    """The result's, among all its classes."""


class Merged(Spec):
    version: int
    classes: list[str]
    how: str
    origins: list[Origin]
