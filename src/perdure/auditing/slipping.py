"""Which classes are losing their standing while their accuracy still holds. docs/gate.md explains the rule."""

from collections.abc import Iterator, Sequence
from statistics import median_high, median_low

import numpy as np

from perdure.auditing.evidence import Baseline
from perdure.auditing.intervals import quantile, student
from perdure.auditing.verdict import Slip

HOLDS = 0.05
"""The most accuracy that a class may lose and still be said to hold: one example of a full probe."""
MATTERS = 0.05
"""The least fall worth a warning, beyond the typical class's."""
FEWEST_PAIRS = 5


def slipping(
    classes: Sequence[str], baselines: Sequence[Baseline], now: np.ndarray, confidence: float = 0.95
) -> list[Slip]:
    """The slipping classes, worst first, each against the latest baseline that shows it.

    `now` and the baselines' answers are records of the same examples. The latest baseline comes first.
    """
    found: dict[int, Slip] = {}
    settled: set[int] = set()
    for position, baseline in enumerate(baselines):
        # If it has ancestors, the latest version has half of the chance of a false alarm and they share the rest.
        shares = min(len(baselines), 2) * (len(baselines) - 1 if position else 1)
        for label, metric in _falls(baseline, now, confidence, shares):
            if label not in settled and label not in found:
                found[label] = _slip(classes, baseline, now, label, metric)
        # A fall that was reported once is no news, so a class is measured from the version that last named it.
        settled.update(baseline.named)
    return sorted(found.values(), key=lambda slip: slip.after - slip.before)


def _falls(baseline: Baseline, now: np.ndarray, confidence: float, shares: int) -> Iterator[tuple[int, str]]:
    paired = baseline.answers["label"] == now["label"]
    paired &= np.bincount(now["label"], paired)[now["label"]] >= FEWEST_PAIRS
    if baseline.classes < 2 or not paired.any():
        return
    before, after = baseline.answers[paired], now[paired]
    tested, members, counts = np.unique(after["label"], return_inverse=True, return_counts=True)
    # Every class takes two tests, of its confidence and of its rank.
    reach = student(quantile(confidence, shares * 2 * len(tested)), counts - 1)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(members, values) / counts

    def matters(falls: np.ndarray) -> np.ndarray:
        means = mean(falls)
        return means >= MATTERS + max(median_low(means.tolist()), 0)

    def sure(falls: np.ndarray) -> np.ndarray:
        means = mean(falls)
        return means > reach * np.sqrt(mean((falls - means[members]) ** 2) / (counts - 1))

    holds = mean(_right(before)) - mean(_right(after)) <= HOLDS + 1e-9
    # A temperature multiplies every lead alike, so scaling the old leads as the typical class's were cancels it.
    scale = median_high((mean(abs(after["lead"])) / mean(abs(before["lead"])).clip(1e-9)).tolist())
    expected = scale * before["lead"].astype(np.float64)
    # Confidence says whether a fall matters. It saturates, so the lead is the better test of whether it is real.
    doubted = (
        (mean(before["ctl"] - after["ctl"]) >= MATTERS)
        & matters(_logistic(expected) - _logistic(after["lead"]))
        & sure(expected - after["lead"])
    )
    lost_rank = before["log_tlr"] - after["log_tlr"]
    outranked = matters(lost_rank) & sure(lost_rank)
    for position in np.flatnonzero(holds & (doubted | outranked)):
        yield int(tested[position]), "ctl" if doubted[position] else "log_tlr"


def _slip(classes: Sequence[str], baseline: Baseline, now: np.ndarray, label: int, metric: str) -> Slip:
    rows = (now["label"] == label) & (baseline.answers["label"] == label)
    before, after = baseline.answers[rows], now[rows]
    had, has = (np.bincount(each["rival"], each["rival_confidence"], len(classes)) for each in (before, after))
    gains = (has - had) / len(after)
    # A rival is blamed only if it took at least half of the confidence that was lost.
    blamed = gains.max() >= max(float((before["ctl"] - after["ctl"]).mean()), MATTERS) / 2
    return Slip(
        name=classes[label],
        metric=metric,
        before=float(before[metric].mean()),
        after=float(after[metric].mean()),
        accuracy_before=_right(before).mean(),
        accuracy=_right(after).mean(),
        n=len(after),
        since=baseline.version,
        rival=classes[int(gains.argmax())] if blamed else None,
    )


def _right(records: np.ndarray) -> np.ndarray:
    return records["prediction"] == records["label"]


def _logistic(leads: np.ndarray) -> np.ndarray:
    """The confidence of the true class against its best rival alone."""
    return (1 + np.tanh(leads / 2)) / 2
