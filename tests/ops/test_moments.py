import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.ops import moments

CPU = torch.device("cpu")


def obvious(features, labels, classes):
    rows = [features[labels == label].double() for label in range(classes)]
    means = torch.stack([each.mean(0) for each in rows])
    scatter = torch.stack([(each - mean).T @ (each - mean) for each, mean in zip(rows, means, strict=True)])
    return torch.tensor([len(each) for each in rows]), means, scatter.tril()


@settings(max_examples=30, derandomize=True, deadline=None)
@given(seed=st.integers(0, 1000), pieces=st.integers(1, 9), kind=st.sampled_from(["none", "pooled", "per-class"]))
def test_any_batching_and_order_gives_the_moments_of_all_the_data(seed, pieces, kind):
    torch.manual_seed(seed)
    features, labels = torch.randn(40, 5) + 3, torch.arange(40) % 4
    gathered = moments.empty(4, 5, kind, CPU)
    for rows in torch.randperm(40).tensor_split(pieces):
        moments.add_(gathered, features[rows], labels[rows])
    counts, means, scatter = obvious(features, labels, 4)
    expected = {"none": scatter[:0], "pooled": scatter.sum(0, keepdim=True), "per-class": scatter}[kind]
    assert gathered.counts.tolist() == counts.tolist()
    torch.testing.assert_close(gathered.means, means.float())
    torch.testing.assert_close(gathered.scatter, expected.float(), atol=1e-4, rtol=1e-5)


def test_a_mean_far_larger_than_the_spread_does_not_swamp_the_scatter():
    torch.manual_seed(0)
    features, labels = torch.randn(3000, 3) + 1000, torch.arange(3000) % 2
    gathered = moments.empty(2, 3, "pooled", CPU)
    for rows in torch.arange(3000).split(100):
        moments.add_(gathered, features[rows], labels[rows])
    expected = obvious(features, labels, 2)[2].sum(0)
    assert (gathered.scatter[0] - expected).abs().max() < 1e-3 * expected.max()


def test_a_matrix_wider_than_one_band_is_whole():
    torch.manual_seed(0)
    features, labels = torch.randn(30, 1100), torch.arange(30) % 2
    gathered = moments.empty(2, 1100, "pooled", CPU)
    moments.add_(gathered, features, labels)
    torch.testing.assert_close(gathered.scatter[0], obvious(features, labels, 2)[2].sum(0).float(), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("count", "width"), [(0, 4), (1, 1), (3, 6), (1, 1100)])
def test_packing_halves_triangular_matrices_and_loses_nothing(count, width):
    matrices = torch.randn(count, width, width).tril()
    triangles = moments.pack(matrices)
    assert triangles.shape == (count, width * (width + 1) // 2)
    restored = torch.zeros(count + 1, width, width)
    moments.unpack_(restored, triangles)
    assert torch.equal(restored[:count], matrices)
    assert not restored[count].any()
