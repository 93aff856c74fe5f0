"""What the verbs return. `--json` prints the same fields."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from perdure.auditing.drift import Drift
from perdure.auditing.intervals import Estimate, share
from perdure.auditing.verdict import Confusion, Slip, Verdict
from perdure.settings.spec import Spec


class Learned(Spec):
    accepted: bool
    version: int | None
    """The current version afterwards. None if the first batch was refused, and so no model was made."""
    new_classes: list[str]
    """The classes that the batch brings, whether or not it was accepted."""
    reasons: list[str]
    """Why the gate refused. With `forced`, what was overridden."""
    changed: bool
    """False after a refusal, and when the model had already learned the whole batch."""
    forced: bool = False
    dry_run: bool = False
    """Nothing was stored, and `accepted` says what would have happened."""
    unjudged: list[str]
    choices: list[str]
    verdict: Verdict | None
    cut_texts: int = 0
    """How many of the batch's texts are longer than the backbone reads."""


class Choice(NamedTuple):
    label: str
    confidence: float


class Prediction(NamedTuple):
    input: str
    label: str
    confidence: float
    unknown: bool
    """It resembles no known class. `label` is still the best one."""
    novelty: float
    """The score behind that, which is above 1 for an unknown input."""
    top: list[Choice] | None = None

    def as_dict(self) -> dict[str, Any]:
        fields = self._asdict()
        top = fields.pop("top")
        return fields | ({"top": [choice._asdict() for choice in top]} if top else {})


class Predictions(list[Prediction]):
    """One for each input, in order, and what they show together."""

    FAR, FEWEST, SURE = 2, 3, 2.33
    """A share of unknown inputs is far above the expected one when it is 99% sure to be over twice that."""

    def __init__(self, predictions: Iterable[Prediction], expected_share: float | None, cut_texts: int = 0) -> None:
        super().__init__(predictions)
        self.expected_share = expected_share
        """The false-alarm rate. None if the model has met too few examples to mark any input unknown."""
        self.cut_texts = cut_texts
        """How many of the inputs are texts longer than the backbone reads."""

    @property
    def unknown_share(self) -> float:
        return sum(each.unknown for each in self) / max(len(self), 1)

    @property
    def alarming(self) -> bool:
        """Far more are unknown than false alarms explain: a new class has arrived, or the inputs have changed."""
        unknown = np.array([each.unknown for each in self])
        if self.expected_share is None or unknown.sum() < self.FEWEST:
            return False
        return share(unknown, self.SURE).low > self.FAR * self.expected_share


class ClassAccuracy(Spec):
    accuracy: float
    n: int
    metrics: dict[str, float]
    """The six distributional metrics."""


class Mistake(Spec):
    input: str
    """The file's path, or the text."""
    place: str
    """Where it is in the data: the file, or a table's row."""
    label: str
    predicted: str
    confidence: float
    """In the predicted class."""


class Evaluation(Spec):
    version: int
    accuracy: float
    """Over the examples of known classes."""
    interval: Estimate
    """The same with its 95% interval and the number of examples."""
    balanced_accuracy: float
    calibration_error: float
    """The mean gap between confidence and accuracy, over ten bins of confidence."""
    per_class: dict[str, ClassAccuracy]
    unknown_classes: list[str]
    """In the data, and not in the model."""
    false_alarms: float
    """The share of the known classes' examples that `predict` marks unknown."""
    unknown_caught: float | None
    """The same share for the examples of `unknown_classes`. None if there are none."""
    unmeasured_classes: list[str]
    """In the model, and not in the data."""
    confusions: list[Confusion]
    metrics: dict[str, float]
    """The six distributional metrics, as means over the measured classes."""
    chance: dict[str, float]
    """What guessing scores on each, among the model's classes."""
    compared_with: int | None
    """The parent version, which also answered the data. None if there is none that can be compared."""
    slipping: list[Slip]
    mistakes: list[Mistake]
    """Every example of a known class that it got wrong, in the data's order."""
    cut_texts: int
    """How many texts are longer than the backbone reads."""


class LoggedVersion(Spec):
    version: int
    parent: int | None
    classes: list[str]
    new_classes: list[str]
    examples: int
    """How many its batch added."""
    time: datetime
    forced: bool
    held_out_accuracy: float | None
    drift: Drift | None
    renamed: dict[str, str]
    merged: dict[str, str]
    dropped: list[str]
    pruned: bool
    recipe: dict[str, Any]


class LoggedEvent(Spec):
    action: str
    time: datetime
    before: int | None
    version: int
    new_classes: list[str]
    reasons: list[str]


class Log(Spec):
    current: int
    versions: list[LoggedVersion]
    events: list[LoggedEvent]
    """Every update, refusal and rollback, oldest first."""
