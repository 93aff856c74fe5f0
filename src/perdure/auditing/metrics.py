"""Figures from labels and predictions."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from perdure.auditing.verdict import Confusion

MOST_CONFUSIONS = 50
BINS = 10


def confusions(classes: Sequence[str], labels: np.ndarray, predictions: np.ndarray) -> list[Confusion]:
    """The commonest mistakes, worst first."""
    counts, wrong = np.bincount(labels).tolist(), predictions != labels
    pairs = Counter(zip(labels[wrong].tolist(), predictions[wrong].tolist(), strict=True))
    worst = sorted(pairs, key=lambda pair: (-pairs[pair], counts[pair[0]], pair))[:MOST_CONFUSIONS]
    return [Confusion(label=classes[a], predicted=classes[b], count=pairs[a, b], n=counts[a]) for a, b in worst]


def calibration_error(confidences: np.ndarray, right: np.ndarray) -> float:
    """The gap between confidence and accuracy in equal-width bins, weighted by how many examples each holds."""
    members = np.minimum((confidences * BINS).astype(int), BINS - 1)
    return float(np.abs(np.bincount(members, confidences - right)).sum() / len(right))
