"""The "seen before?" test: whether a Bayesian network's draws disagree more on tasks that it has not learned."""

import numpy as np

from perdure.settings.spec import Spec

BATCH, BATCHES, QUANTILE = 32, 200, 0.95


class Doubt(Spec):
    """Mutual information, in nats, after one task."""

    information: list[float]
    """The mean over each task's scored examples, learned or not."""
    auroc: float | None
    """For single inputs, of later tasks against those learned. None after the last task."""
    batch_auroc: float | None
    """The same for the means of batches, each from one task."""
    threshold: float | None
    """What such a mean exceeds in 5% of the batches of held-out examples of learned tasks. None with none held out."""
    unseen: list[float] | None
    """For each task, the share of its batches above that."""


def auroc(low: np.ndarray, high: np.ndarray) -> float:
    """The chance that one of `high` is above one of `low`. A tie counts half."""
    low = np.sort(low)
    return float((low.searchsorted(high, "left") + low.searchsorted(high, "right")).mean() / (2 * len(low)))


def doubt(scored: list[np.ndarray], held_out: list[np.ndarray]) -> Doubt:
    """Both have each example's information, by task: `scored` for all tasks, and `held_out` for those learned."""
    chance, learned = np.random.default_rng(0), len(held_out)

    def batch_means(values: np.ndarray) -> np.ndarray:
        return chance.choice(values, (BATCHES, BATCH)).mean(1)

    def apart(tasks: list[np.ndarray]) -> float | None:
        return auroc(np.concatenate(tasks[:learned]), np.concatenate(tasks[learned:])) if tasks[learned:] else None

    batches, usual = [batch_means(each) for each in scored], [batch_means(each) for each in held_out if len(each)]
    threshold = float(np.quantile(usual, QUANTILE)) if usual else None
    return Doubt(
        information=[float(each.mean()) for each in scored],
        auroc=apart(scored),
        batch_auroc=apart(batches),
        threshold=threshold,
        unseen=None if threshold is None else [float((each > threshold).mean()) for each in batches],
    )
