import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torch.nn import functional as F

from perdure.ops import moments, solvers


def sample(counts, width=6, seed=0):
    torch.manual_seed(seed)
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    return torch.randn(len(counts), width)[labels] + torch.randn(len(labels), width) @ torch.randn(width, width), labels


def gathered(features, labels, kind="pooled"):
    result = moments.empty(int(labels.max()) + 1, features.shape[1], kind, torch.device("cpu"))
    moments.add_(result, features, labels)
    return result


@pytest.mark.parametrize("width", [6, 1100])
def test_ridge_with_equal_counts_is_textbook_ridge(width):
    features, labels = sample([20, 20, 20], width)
    stats, wide = gathered(features, labels), features.double()
    penalty = 0.3 * solvers.spread(stats) * torch.eye(width)
    expected = torch.linalg.solve(wide.T @ wide + penalty, wide.T @ F.one_hot(labels).double()).T
    assert (solvers.ridge(stats, 0.3) - expected).norm() < 1e-4 * expected.norm()


def test_ridge_gives_every_class_mean_the_mean_count():
    features, labels = sample([3, 17, 70])
    stats = gathered(features, labels)
    means = stats.means.double()
    gram = moments.symmetric(stats.scatter[0]) + 30 * means.T @ means + 0.1 * solvers.spread(stats) * torch.eye(6)
    torch.testing.assert_close(solvers.ridge(stats, 0.1), torch.linalg.solve(gram, 30 * means.T).T.float())


def test_lda_with_equal_counts_and_no_shrinkage_has_scikit_learns_probabilities():
    features, labels = sample([400, 400, 400])
    weights, biases = solvers.lda(gathered(features, labels), 1e-9)
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(features.double(), labels).predict_proba(features.double())
    # scikit-learn divides the scatter by n, and the unbiased estimate by n less the classes.
    ours = ((features @ weights.T + biases) * 1200 / 1197).softmax(1)
    assert (ours - torch.from_numpy(expected)).abs().max() < 2e-3


def test_lda_does_not_favour_the_better_known_of_two_identical_classes():
    gaps = []
    for seed in range(60):
        torch.manual_seed(seed)
        labels = torch.tensor([0] * 9 + [1] * 2000)
        weights, biases = solvers.lda(gathered(torch.randn(2009, 40), labels), 1e-6)
        gaps.append(float((torch.randn(500, 40) @ (weights[0] - weights[1])).mean() + biases[0] - biases[1]))
    # Uncorrected, the rare class would trail by 40 / 9 / 2 = 2.2.
    assert abs(sum(gaps) / 60) < 0.5


def test_fecam_measures_distance_under_each_shrunk_correlation_matrix():
    features, labels = sample([15, 25])
    whiteners = solvers.fecam(gathered(features, labels, "per-class"), 1.0)
    for label, whitener in enumerate(whiteners):
        covariance = torch.cov(features[labels == label].T)
        covariance += covariance.diagonal().mean() * torch.eye(6)
        correlation = covariance / torch.outer(covariance.diagonal(), covariance.diagonal()).sqrt()
        torch.testing.assert_close(whitener.T @ whitener, correlation.inverse(), atol=1e-4, rtol=1e-4)


def test_one_example_a_class_is_solved_and_recognised():
    features, labels = F.normalize(torch.randn(4, 6, generator=torch.Generator().manual_seed(0))), torch.arange(4)
    stats = gathered(features, labels)
    weights, biases = solvers.lda(stats, 0.05)
    assert (features @ weights.T + biases).argmax(1).tolist() == [0, 1, 2, 3]
    assert (features @ solvers.ridge(stats, 0.1).T).argmax(1).tolist() == [0, 1, 2, 3]
    torch.testing.assert_close(solvers.fecam(gathered(features, labels, "per-class"), 1.0)[0], torch.eye(6))


def test_a_shrinkage_too_small_for_float32_still_gives_finite_weights():
    features, labels = sample([5, 5], width=64)
    assert solvers.ridge(gathered(features, labels), 1e-10).isfinite().all()
