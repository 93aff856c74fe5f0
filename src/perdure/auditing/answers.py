"""A model's scores, reduced to one small record an example, so that nothing need keep (examples, classes) of them."""

import numpy as np

from perdure.auditing import distribution
from perdure.auditing.distribution import METRICS

ANSWER = np.dtype(
    [
        *((name, np.int32) for name in ("label", "prediction", "rival")),
        *((name, np.float32) for name in ("lead", "rival_confidence", *METRICS)),
    ]
)
"""`rival` is the best wrong class, and `lead` the true class's calibrated logit minus the rival's."""
SCORES_AT_ONCE = 1_000_000
DIGITS = 4
"""Every decision stores six figures a class, and no sample supports more digits than these."""


def blank(count: int) -> np.ndarray:
    """Records of examples that were not answered: their classes are -1."""
    records = np.zeros(count, ANSWER)
    for name in ("label", "prediction", "rival"):
        records[name] = -1
    return records


def measure(scores: np.ndarray, labels: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """One record for each row of (examples, classes) scores."""
    records = blank(len(labels))
    size = max(SCORES_AT_ONCE // max(scores.shape[1], 1), 1)
    for start in range(0, len(labels), size):
        block = slice(start, start + size)
        _fill(records[block], scores[block].astype(np.float64) / temperature, labels[block])
    return records


def _fill(records: np.ndarray, logits: np.ndarray, labels: np.ndarray) -> None:
    records["label"], records["prediction"] = labels, logits.argmax(1)
    for name, values in distribution.standing(logits, labels).items():
        records[name] = values
    if logits.shape[1] > 1:
        logits -= logits.max(1, keepdims=True)
        rows, total = np.arange(len(labels)), np.exp(logits).sum(1)
        true = logits[rows, labels]
        logits[rows, labels] = -np.inf
        best = logits.max(1)
        records["rival"], records["lead"] = logits.argmax(1), true - best
        records["rival_confidence"] = np.exp(best) / total


def by_class(records: np.ndarray) -> dict[int, dict[str, float]]:
    """The six metrics of each class that has examples."""
    present, means = _class_means(records)
    rows = means.round(DIGITS).tolist()
    return {label: dict(zip(METRICS, row, strict=True)) for label, row in zip(present.tolist(), rows, strict=True)}


def over_classes(records: np.ndarray) -> dict[str, float]:
    """The six metrics of at least one record, with every measured class counting alike."""
    return dict(zip(METRICS, _class_means(records)[1].mean(0).round(DIGITS).tolist(), strict=True))


def _class_means(records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    present, members, counts = np.unique(records["label"], return_inverse=True, return_counts=True)
    return present, np.stack([np.bincount(members, records[name]) / counts for name in METRICS], axis=1)
