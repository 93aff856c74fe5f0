"""Six metrics of where the true class stands in a prediction. They keep moving when accuracy no longer does.

The names are from "The Gentle Collapse" (Anwar et al., arXiv 2606.25165). The formulas are this project's own.
"""

import numpy as np

METRICS = ("tlr", "log_tlr", "reciprocal_tlr", "ctl", "cm", "nkl")


def standing(logits: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Each metric for each row of (examples, classes) logits, from 0 to 1, where 1 is best. -inf masks a class."""
    # A class with no rival scores 1 on all six, which is what it would score against one hopeless rival.
    classes = (logits > -np.inf).sum(1).clip(2)
    rows = np.arange(len(labels))
    # Ties count against the true class, so that constant outputs cannot look perfect.
    rank = (logits >= logits[rows, labels, None]).sum(1)
    shifted = logits - logits.max(1, keepdims=True)
    log_top = -np.log(np.exp(shifted).sum(1, dtype=np.float64))
    log_true = log_top + shifted[rows, labels]
    return _of_rank(rank, classes) | {
        "ctl": np.exp(log_true),
        "cm": 1 - (np.exp(log_top) - np.exp(log_true)),
        "nkl": np.maximum(0, 1 + log_true / np.log(classes)),
    }


def chance(classes: int) -> dict[str, float]:
    """What a random ranking scores on the rank metrics, and a uniform prediction on the others."""
    levels = standing(np.zeros((1, classes)), np.zeros(1, int))
    if classes > 1:
        levels |= _of_rank(np.arange(1, classes + 1), classes)
    return {name: float(values.mean()) for name, values in levels.items()}


def _of_rank(rank: np.ndarray, classes: int | np.ndarray) -> dict[str, np.ndarray]:
    linear = (classes - rank) / (classes - 1)
    return {"tlr": linear, "log_tlr": 1 - np.log(rank) / np.log(classes), "reciprocal_tlr": linear / rank}
