import numpy as np
import pytest
from scipy import stats

from perdure.auditing.intervals import loss, quantile, separation, share, student


@pytest.mark.parametrize(("hits", "n"), [(0, 5), (7, 20), (20, 20), (950, 1000)])
def test_share_has_wilsons_interval(hits, n):
    ours = share(np.arange(n) < hits, quantile(0.975))
    assert (ours.low, ours.high) == pytest.approx(tuple(stats.binomtest(hits, n).proportion_ci(0.95, "wilson")))
    assert (ours.value, ours.n) == (hits / n, n)


def test_many_tests_share_the_chance_of_error():
    assert quantile(0.95, 50) == pytest.approx(stats.norm.ppf(0.999))


@pytest.mark.parametrize("n", [20, 200])
def test_the_lower_end_of_a_paired_loss_is_seldom_above_the_truth(n):
    outcomes = np.random.default_rng(0).choice(3, (2000, n), p=[0.08, 0.03, 0.89])
    lows = [loss(row != 1, row != 0, quantile(0.95)).low for row in outcomes]
    assert np.mean(np.array(lows) > 0.05) < 0.06


def test_loss_counts_only_the_examples_that_changed():
    before, after = np.array([1, 1, 1, 0, 0], bool), np.array([1, 0, 0, 1, 0], bool)
    assert loss(before, after, 1.0).value == pytest.approx(0.2)


def test_separation_is_the_accuracy_of_the_best_threshold():
    first, second = np.random.default_rng(0).normal([[4.5], [1.5]], 2, (2, 50_000))
    estimate = separation(first, second, quantile(0.999))
    assert estimate.value == pytest.approx(((first > 3).mean() + (second < 3).mean()) / 2, abs=0.003)
    assert estimate.low < stats.norm.cdf(0.75) < estimate.high


def test_samples_with_no_spread_are_apart_or_alike():
    assert separation(np.ones(3), np.zeros(3), 1.0).value == pytest.approx(1)
    assert separation(np.ones(3), np.ones(3), 1.0).value == 0.5


@pytest.mark.parametrize(("freedom", "tabled", "slack"), [(4, 8.610, 0.07), (15, 4.073, 0.01), (120, 3.373, 0.001)])
def test_student_s_quantile_matches_the_tables_and_errs_high(freedom, tabled, slack):
    assert tabled - 0.001 <= student(quantile(0.9995), np.array(freedom)) <= tabled * (1 + slack)
