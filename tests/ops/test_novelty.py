import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.ops import moments, solvers
from perdure.ops.novelty import SHRINKAGE, Distances, odds_against, polar, threshold


def slowly(points, labels, point, added, freedom):
    means = {label: points[labels == label].mean(0) for label in labels.tolist()}
    centred = points - np.stack([means[label] for label in labels.tolist()])
    inverse = np.linalg.inv(centred.T @ centred + added * np.eye(points.shape[1]))
    return np.log1p(freedom * min((point - mean) @ inverse @ (point - mean) for mean in means.values()))


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(2, 30), st.integers(2, 6))
def test_distances_match_a_slow_version_for_strangers_and_for_members_left_out(seed, width, each):
    torch.manual_seed(seed)
    labels = torch.tensor([0, 1, 3]).repeat(each)
    points, strangers = torch.randn(4, width)[labels] + torch.randn(len(labels), width), torch.randn(3, width)
    gathered = moments.empty(4, width, "pooled", points.device)
    moments.add_(gathered, points, labels)
    distances, x, y = Distances(gathered), points.double().numpy(), labels.numpy()
    fixed = SHRINKAGE * solvers.spread(gathered._replace(means=gathered.means[:, :-1])), len(labels) - 3
    np.testing.assert_allclose(distances(strangers), [slowly(x, y, p, *fixed) for p in strangers.numpy()], rtol=2e-3)
    left_out = [slowly(np.delete(x, row, 0), np.delete(y, row), x[row], *fixed) for row in range(len(x))]
    np.testing.assert_allclose(distances(points, labels), left_out, rtol=1e-2)


def test_polar_features_keep_the_length_fold_wide_rows_and_survive_zeros():
    found = polar(torch.tensor([[3.0, 0, 0, 4], [0, 0, 0, 0], [3e30, 0, 0, 4e30]]), 2)
    torch.testing.assert_close(found[0], torch.tensor([0.6, 0.8, np.log(5)], dtype=torch.float32))
    torch.testing.assert_close(found[2, :2], found[0, :2])
    assert found.isfinite().all()
    assert polar(torch.ones(1, 5000), 5000).shape == (1, 1025)


def test_the_odds_still_rank_answers_whose_confidence_rounds_to_one():
    odds = odds_against(torch.tensor([[0.0, 0, 0], [50, 0, 0], [0, 0, 60]]))
    torch.testing.assert_close(odds, torch.tensor([0.0, -50, -60]) + np.log(2))


@pytest.mark.parametrize(("count", "rate"), [(19, 0.05), (199, 0.05), (199, 0.2), (8, 0.05), (40, 0.01)])
def test_a_fresh_score_exceeds_the_threshold_at_the_rate_asked_for(count, rate):
    torch.manual_seed(0)
    beyond = [np.exp(-threshold(torch.empty(count).exponential_(), rate)) for _ in range(400)]
    assert np.mean(beyond) == pytest.approx(rate, rel=0.15 if rate * (count + 1) >= 1 else 0.5)
