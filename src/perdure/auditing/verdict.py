"""What the gate found."""

from typing import Literal

from perdure.auditing.drift import Drift
from perdure.auditing.intervals import Estimate
from perdure.settings.spec import Spec

Rule = Literal["forgotten", "crowded out", "not learned", "same class", "relabelled", "no classes", "drifted"]
METRIC_NAMES = {
    "tlr": "TLR",
    "log_tlr": "Log-TLR",
    "reciprocal_tlr": "Reciprocal-TLR",
    "ctl": "CTL",
    "cm": "CM",
    "nkl": "NKL",
}


class Finding(Spec):
    """One reason to refuse."""

    rule: Rule
    classes: tuple[str, ...]
    evidence: str
    advice: str

    def __str__(self) -> str:
        return f"{self.evidence} {self.advice}"


class ClassResult(Spec):
    """A class's accuracy among all classes, on its held-out examples."""

    n: int
    accuracy: float
    before: float | None
    """The previous version's, on the same examples."""
    metrics: dict[str, float]
    """The six distributional metrics."""


class Slip(Spec):
    """A class whose standing fell while its accuracy held. It is a warning, never a reason to refuse."""

    name: str
    metric: str
    """`ctl` if it lost confidence, or `log_tlr` if it lost rank alone."""
    before: float
    after: float
    accuracy_before: float
    accuracy: float
    n: int
    since: int
    """The version that `before` was measured on."""
    rival: str | None
    """The class that took most of the lost confidence, if one did."""

    @property
    def measure(self) -> str:
        return "confidence" if self.metric == "ctl" else METRIC_NAMES[self.metric]


class Confusion(Spec):
    label: str
    predicted: str
    count: int
    n: int
    """The held-out examples of `label`."""


class Summary(Spec):
    """Held-out accuracies, or None where there was nothing to measure them on."""

    overall: Estimate | None
    old_before: Estimate | None
    old_among_old: Estimate | None
    """The old classes with the new ones ruled out, which shows what was forgotten."""
    old_among_all: Estimate | None
    new: Estimate | None


class Verdict(Spec):
    findings: tuple[Finding, ...]
    unjudged: tuple[str, ...]
    """Classes with too few held-out examples for a check of their own."""
    summary: Summary
    per_class: dict[str, ClassResult]
    confusions: tuple[Confusion, ...]
    """The commonest mistakes, worst first."""
    metrics: dict[str, float] | None
    """The six distributional metrics, as means over the measured classes."""
    chance: dict[str, float]
    """What guessing scores on each, among this many classes."""
    slipping: tuple[Slip, ...]
    drift: Drift | None = None
    """None for a first version."""

    @property
    def fell(self) -> list[tuple[str, ClassResult]]:
        """The old classes that did worse than before on the same examples, worst first."""
        falls = {name: each.before - each.accuracy for name, each in self.per_class.items() if each.before is not None}
        worst = sorted((name for name, fall in falls.items() if fall > 0), key=lambda name: -falls[name])
        return [(name, self.per_class[name]) for name in worst]
