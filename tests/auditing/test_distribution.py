import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.auditing.distribution import METRICS, chance, standing


@settings(max_examples=60, derandomize=True, deadline=None)
@given(classes=st.integers(2, 9), seed=st.integers(0, 1000))
def test_each_metric_follows_its_formula_with_ties_against_the_true_class(classes, seed):
    logits = np.random.default_rng(seed).integers(-3, 4, classes).astype(np.float32)
    p = [math.exp(z) / sum(map(math.exp, logits)) for z in logits]
    rank = 1 + sum(z >= logits[0] for z in logits[1:])
    expected = [
        (classes - rank) / (classes - 1),
        1 - math.log(rank, classes),
        (1 / rank - 1 / classes) / (1 - 1 / classes),
        p[0],
        1 - max(p) + p[0],
        max(0, 1 + math.log(p[0], classes)),
    ]
    found = standing(logits[None] + 1000, np.array([0]))
    assert [found[name][0] for name in METRICS] == pytest.approx(expected, abs=1e-6)


def test_ranks_survive_probabilities_that_underflow():
    found = standing(np.array([[0, -5000, -6000]] * 2, np.float32), np.array([1, 2]))
    assert found["tlr"].tolist() == [0.5, 0]


def test_chance_is_what_random_scores_get():
    found = standing(1e-4 * np.random.default_rng(0).normal(size=(20_000, 30)), np.zeros(20_000, int))
    assert {name: values.mean() for name, values in found.items()} == pytest.approx(chance(30), abs=0.01)


def test_with_one_class_everything_is_one():
    assert chance(1) == dict.fromkeys(METRICS, 1)
