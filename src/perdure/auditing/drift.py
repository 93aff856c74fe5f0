"""How far a task moved the backbone."""

from collections.abc import Iterator

from perdure.settings.spec import Spec


class Bounded(Spec):
    """What Merge-and-Bound's bound did in one task."""

    radius: float
    largest: float
    """The greatest distance from the base that a check found."""
    checks: int
    acted: int


class Drift(Spec):
    distance: float
    """Between the backbone's weights before the task and after it."""
    relative: float
    """That distance over the norm of the weights before."""
    layers: dict[str, float]
    """Each layer's own relative distance. Layers that stayed are left out."""
    cosines: list[float | None]
    """Of this update with each earlier one but the first, ending with the latest. None for an update of no length."""
    cka: list[float | None]
    """Of the features with those of earlier models, ending with the previous one."""
    bound: Bounded | None = None

    @property
    def furthest(self) -> list[tuple[str, float]]:
        return sorted(self.layers.items(), key=lambda item: -item[1])

    @property
    def furthest_in_words(self) -> str:
        return ", ".join(f"{layer} ({share:.2%})" for layer, share in self.furthest[:3])

    @property
    def cosine(self) -> float | None:
        """With the previous update."""
        return self.cosines[-1] if self.cosines else None

    @property
    def likeness(self) -> float | None:
        """CKA with the previous model."""
        return self.cka[-1] if self.cka else None

    def phrases(self) -> Iterator[str]:
        yield f"weights moved {self.relative:.2%}" if self.distance else "the backbone did not move"
        if self.likeness is not None:
            yield f"CKA {self.likeness:.3f}"
        if self.cosine is not None:
            yield f"cosine with the last update {self.cosine:+.2f}"
        if self.bound:
            yield f"the bound acted at {self.bound.acted} of {self.bound.checks} checks"


STILL = Drift(distance=0, relative=0, layers={}, cosines=[], cka=[])
"""A frozen backbone's."""
