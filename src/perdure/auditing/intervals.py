"""Estimates with intervals. `z` is the normal quantile of each end."""

from math import sqrt
from statistics import NormalDist

import numpy as np

from perdure.settings.spec import Spec


class Estimate(Spec):
    value: float
    low: float
    high: float
    n: int

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%}, n={self.n})"


def quantile(confidence: float, tests: int = 1) -> float:
    """The z at which all of so many one-sided tests hold together, by Bonferroni's bound."""
    return NormalDist().inv_cdf(1 - (1 - confidence) / max(tests, 1))


def student(z: float, freedom: np.ndarray) -> np.ndarray:
    """Student's quantile for the same tail as z. It is within 1% from 15 degrees of freedom, and errs high below."""
    return np.sqrt(freedom * np.expm1(z * z / (freedom - 0.5)))


REPORTED = quantile(0.975)
"""Accuracies are reported with two-sided 95% intervals."""


def share(hits: np.ndarray, z: float = REPORTED) -> Estimate:
    """The share of true values, with Wilson's interval."""
    n, value = len(hits), float(hits.mean())
    centre, reach = value + z * z / (2 * n), z * sqrt(value * (1 - value) / n + z * z / (4 * n * n))
    low, high = ((centre + sign * reach) / (1 + z * z / n) for sign in (-1, 1))
    return Estimate(value=value, low=max(low, 0), high=min(high, 1), n=n)


def loss(before: np.ndarray, after: np.ndarray, z: float) -> Estimate:
    """The fall in accuracy on the same examples, with the interval of Bonett and Price (2012)."""
    n, lost, gained = len(before), int((before & ~after).sum()), int((after & ~before).sum())
    centre = (lost - gained) / (n + 2)
    reach = z * sqrt(((lost + gained + 2) / (n + 2) - centre**2) / (n + 2))
    return Estimate(value=(lost - gained) / n, low=max(centre - reach, -1), high=min(centre + reach, 1), n=n)


def separation(first: np.ndarray, second: np.ndarray, z: float) -> Estimate:
    """The accuracy of the best threshold between two samples, taken as normal, where `first` should lie higher.

    It is Phi(d / 2) for the standardised difference d. With few examples that is far steadier than a count of hits.
    """
    n = len(first) + len(second)
    deviation = sqrt((float(first.var()) * len(first) + float(second.var()) * len(second)) / (n - 2))
    d = float(np.clip((float(first.mean()) - float(second.mean())) / max(deviation, 1e-30), -20, 20))
    reach = z * sqrt(1 / len(first) + 1 / len(second) + d * d / (2 * n))
    value, low, high = (NormalDist().cdf((d + offset) / 2) for offset in (0, -reach, reach))
    return Estimate(value=value, low=low, high=high, n=n)
