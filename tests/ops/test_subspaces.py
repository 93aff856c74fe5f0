"""Each rule on Gram matrices against its textbook form on the inputs themselves."""

import pytest
import torch
from torch.testing import assert_close

from perdure.ops import subspaces
from perdure.ops.dropout import zero_some_
from perdure.ops.merging import between, curvature, weighted_share


def inputs(seed, size=12, count=40):
    """(size, count), with energies that fall off."""
    torch.manual_seed(seed)
    turn = torch.linalg.qr(torch.randn(size, size, dtype=torch.float64)).Q
    return turn * 0.7 ** torch.arange(size) @ torch.randn(size, count, dtype=torch.float64)


def grown(basis, r, threshold):
    inside, outside, directions = subspaces.split(r @ r.T, basis)
    added = subspaces.needed(outside, threshold * r.square().sum() - inside.sum())
    return torch.cat([basis, directions[:, :added]], 1)


def grown_by_svd(basis, r, threshold):
    basis = basis.double()
    left, strengths, _ = torch.linalg.svd(r - basis @ basis.T @ r, full_matrices=False)
    covered = 1 - strengths.square().sum() / r.square().sum()
    for column, strength in zip(left.T, strengths, strict=True):
        if covered < threshold:
            basis, covered = torch.cat([basis, column[:, None]], 1), covered + strength**2 / r.square().sum()
    return basis.float()


@pytest.mark.parametrize("seed", range(10))
def test_a_basis_grows_as_the_svd_says_and_keeps_every_invariant(seed):
    basis = torch.empty(12, 0)
    for task in range(4):
        r = inputs(10 * seed + task)
        before, basis = basis, grown(basis, r, 0.9)
        textbook = grown_by_svd(before, r, 0.9)
        assert_close(basis @ basis.T, textbook @ textbook.T, atol=1e-4, rtol=0)
        assert_close(basis.T @ basis, torch.eye(basis.shape[1]), atol=1e-5, rtol=0)
        assert torch.equal(basis[:, : before.shape[1]], before)
        assert (basis.double().T @ r).square().sum() >= 0.9 * r.square().sum()
        assert torch.equal(grown(basis, r, 0.9), basis)


@pytest.mark.parametrize("count", [30, 200, 700])
def test_a_wide_layer_gets_the_same_basis_from_a_sketch(count):
    torch.manual_seed(0)
    basis, r = torch.linalg.qr(torch.randn(1500, 20)).Q, torch.randn(1500, count).double() * 0.98 ** torch.arange(count)
    fast, textbook = grown(basis, r, 0.97), grown_by_svd(basis, r, 0.97)
    assert_close(fast @ fast.T, textbook @ textbook.T, atol=1e-4, rtol=0)


def test_one_dominant_direction_is_kept_and_noise_never_is():
    r = torch.ones(6, 9, dtype=torch.float64)
    assert grown(torch.empty(6, 0), r, 0.5).shape == grown(torch.empty(6, 0), r, 1.0).shape == (6, 1)
    assert grown(torch.empty(6, 0), 0 * r, 1.0).shape == (6, 0)
    full = grown(torch.empty(12, 0), inputs(0), 1.0)
    assert full.shape == grown(full, inputs(1), 1.0).shape == (12, 12)


@pytest.mark.parametrize("rank", [0, 2, 9, 12])
def test_a_projector_equals_the_dense_matrix_in_both_of_its_forms(rank):
    basis, firmness, gradient = torch.linalg.qr(inputs(0)).Q[:, :rank].float(), torch.rand(rank), torch.randn(5, 12)
    scaled = subspaces.projector(basis, -firmness)(gradient)
    assert_close(scaled, gradient - gradient @ basis @ firmness.diag() @ basis.T)
    assert_close(scaled @ basis, gradient @ basis * (1 - firmness))
    project = subspaces.projector(basis, -torch.ones(rank))
    assert_close(project(project(gradient)), project(gradient))
    assert_close(project(gradient) @ basis, torch.zeros(5, rank))
    assert (project(gradient) * gradient).sum() >= -1e-5


def test_importance_runs_from_plain_ratios_to_gpm():
    strengths = torch.tensor([1.0, 4.0, 2.0])
    assert subspaces.importance(strengths, 0).tolist() == [0.25, 1, 0.5]
    assert subspaces.importance(strengths, 10).tolist() == pytest.approx([11 / 14, 1, 22 / 24])
    assert_close(subspaces.importance(strengths, 1e9), torch.ones(3))
    assert subspaces.importance(0 * strengths, 10).tolist() == [0, 0, 0]


def test_dominant_directions_go_by_singular_values_and_not_their_squares():
    strengths, basis = subspaces.dominant(torch.tensor([25.0, 9, 1, 1]).diag(), 0.85)
    assert (strengths.tolist(), basis.abs().argmax(0).tolist()) == ([5, 3], [0, 1])


def test_the_null_space_grows_with_the_ratio_and_survives_a_singular_matrix():
    gram = torch.tensor([100.0, 20, 5, 1]).diag()
    assert [subspaces.near_null(gram, ratio).shape[1] for ratio in (1, 10, 30, 100)] == [1, 2, 3, 4]
    r = inputs(0, count=5)
    null = subspaces.near_null(r @ r.T, 10)
    assert null.shape[1] == 7
    assert_close(null.T @ r.float(), torch.zeros(7, 5))


def test_owm_in_blocks_equals_its_update_row_by_row_and_the_inverse():
    rows, fast = inputs(0).T, torch.eye(12, dtype=torch.float64)
    slow = fast.clone()
    subspaces.absorb_(fast, rows, 0.01)
    for x in rows:
        slow -= torch.outer(slow @ x, slow @ x) / (0.01 + x @ slow @ x)
    assert_close(fast, slow)
    assert_close(fast, torch.linalg.inv(torch.eye(12) + rows.T @ rows / 0.01))


def test_a_merge_is_exact_at_its_ends_and_where_the_models_agree():
    torch.manual_seed(0)
    old, new = {"w": torch.randn(30, 4)}, {"w": torch.randn(32, 4)}
    assert torch.equal(between(old, new, 0.0)["w"][:30], old["w"])
    assert torch.equal(between(old, new, 1.0)["w"], new["w"])
    assert torch.equal(between(new, new, 0.37)["w"], new["w"])
    merged = between(old, new, {"w": torch.rand(32, 4)})["w"]
    assert torch.equal(merged[30:], new["w"][30:])
    assert ((merged[:30] - old["w"]) * (merged[:30] - new["w"][:30]) <= 0).all()


def test_the_closed_form_is_the_least_of_two_quadratics_on_the_line():
    torch.manual_seed(0)
    stable, plastic, old, new = ({"w": torch.rand(50)} for _ in range(4))
    a, b = curvature(new, stable, plastic), curvature(old, stable, plastic)
    points = [between(stable, plastic, step / 1000)["w"] for step in range(1001)]
    losses = [old["w"] @ (w - stable["w"]) ** 2 + new["w"] @ (w - plastic["w"]) ** 2 for w in points]
    assert a / (a + b) == pytest.approx(int(torch.stack(losses).argmin()) / 1000, abs=2e-3)


def test_fisher_weighted_shares_fall_back_where_both_are_zero():
    shares = weighted_share(torch.tensor([0.0, 2, 0, 1, 3]), torch.tensor([0.0, 2, 1, 0, 1]), 0.4)
    assert shares.tolist() == pytest.approx([0.4, 0.4, 1, 0, 0.4 / 2.2])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("share", [0.2, 0.5])
def test_dropout_zeroes_its_share_and_leaves_the_rest(dtype, share):
    torch.manual_seed(0)
    x = torch.full((64, 31, 9, 9), -1.5, dtype=dtype).contiguous(memory_format=torch.channels_last)
    zero_some_(x, share)
    assert set(x.unique().tolist()) == {0, -1.5}
    assert float((x == 0).float().mean()) == pytest.approx(share, abs=0.005)


@pytest.mark.parametrize("share", [0, 0.002, 0.0645, 0.998, 1])
def test_a_share_between_a_bytes_levels_holds_on_average(share):
    torch.manual_seed(0)
    x = torch.ones(400, 9999)
    for row in x:
        zero_some_(row, share)
    assert 1 - float(x.mean()) == pytest.approx(share, abs=0.0005)
