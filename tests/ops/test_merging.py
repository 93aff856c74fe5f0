import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from perdure.ops import merging, moments
from perdure.ops.merging import between, weighted_share
from perdure.ops.pooling import pooled

quick = settings(max_examples=25, derandomize=True, deadline=None)
seeds, shares = st.integers(0, 10**6), st.floats(0.01, 0.99)
factors = st.integers(-25, 10).map(lambda power: 10.0**power)


def drawn(seed, count, positive=False):
    noise = torch.Generator().manual_seed(seed)
    found = [{"w": torch.randn(4, 6, generator=noise), "b": torch.randn(4, generator=noise)} for _ in range(count)]
    return [{name: x.abs() + 0.01 for name, x in each.items()} for each in found] if positive else found


def times(weights, factor):
    return {name: x * factor for name, x in weights.items()}


def merge(old, new, before, now, share):
    return between(old, new, {name: weighted_share(before[name], now[name], share) for name in old})


@quick
@given(seeds, shares)
def test_a_merge_has_exact_ends_and_stays_between_them(seed, share):
    (old, new), (before, now) = drawn(seed, 2), drawn(seed + 1, 2, positive=True)
    assert_close(merge(old, new, before, now, 0.0), old, rtol=0, atol=0)
    assert_close(merge(old, new, before, now, 1.0), new, rtol=0, atol=0)
    assert_close(merge(old, old, before, now, share), old, rtol=0, atol=0)
    for name, x in merge(old, new, before, now, share).items():
        assert ((x - old[name]) * (x - new[name]) <= 0).all()


@quick
@given(seeds, shares, st.sampled_from([0.0, 1e-44, 1e-30, 1.0, 1e30]))
def test_equal_importances_give_the_plain_blend_however_tiny_or_zero(seed, share, size):
    (old, new), (same,) = drawn(seed, 2), drawn(seed + 1, 1, positive=True)
    assert_close(merge(old, new, times(same, size), times(same, size), share), between(old, new, share))


@quick
@given(seeds, shares, factors)
def test_rescaling_both_importances_changes_nothing_and_rescaling_one_changes_the_share(seed, share, factor):
    (old, new), (before, now) = drawn(seed, 2), drawn(seed + 1, 2, positive=True)
    assert_close(merge(old, new, times(before, factor), times(now, factor), share), merge(old, new, before, now, share))
    tilted = share * factor / (1 - share + share * factor)
    assert_close(merge(old, new, before, times(now, factor), share), merge(old, new, before, now, tilted))


@quick
@given(seeds, factors, st.booleans())
def test_unit_mean_removes_a_tasks_scale(seed, factor, per_tensor):
    (importance,) = drawn(seed, 1, positive=True)
    found = merging.unit_mean(times(importance, factor), per_tensor)
    overall = torch.cat([x.flatten() for x in importance.values()]).mean()
    assert_close(found, {name: x / (x.mean() if per_tensor else overall) for name, x in importance.items()})
    assert_close(merging.unit_mean(times(importance, 0), per_tensor), times(importance, 0))


@quick
@given(seeds, st.permutations(range(4)))
def test_fisher_merging_is_the_weighted_mean_in_any_order_and_of_weights_or_task_vectors(seed, order):
    (origin, *models), importances = drawn(seed, 5), drawn(seed + 1, 4, positive=True)
    pairs = list(zip(models, importances, strict=True))
    expected = {name: sum(w[name] * f[name] for w, f in pairs) / sum(f[name] for f in importances) for name in origin}
    assert_close(merging.fisher_merge(*zip(*(pairs[place] for place in order), strict=True)), expected)
    vectors = [{name: x - origin[name] for name, x in model.items()} for model in models]
    assert_close(merging.task_arithmetic([origin, merging.fisher_merge(vectors, importances)]), expected)
    assert_close(merging.fisher_merge(models, [times(origin, 0).copy() for _ in models]), merging.average(models))


def test_an_average_weighs_by_counts_and_copies_integers():
    models = [{"w": torch.tensor([float(x)]), "steps": torch.tensor(x)} for x in (1, 4, 10)]
    assert_close(merging.average(models, [3, 2, 1]), {"w": torch.tensor([3.5]), "steps": torch.tensor(1)})


@quick
@given(seeds)
def test_streaming_magmax_equals_the_batch_form(seed):
    vectors, running = drawn(seed, 5), times(drawn(seed, 1)[0], 0)
    for vector in vectors:
        running = merging.magmax([running, times(vector, 0.5)])
    stacks = {name: torch.stack([vector[name] for vector in vectors]) for name in running}
    assert_close(running, {name: 0.5 * x.gather(0, x.abs().argmax(0, keepdim=True))[0] for name, x in stacks.items()})
    assert_close(running, merging.magmax(vectors, 0.5))
    assert_close(merging.magmax([vectors[0], times(vectors[0], -1)]), times(vectors[0], -1))


def test_ties_on_a_worked_example():
    rows = [[4.0, -3.0, 0.1, 2.0, 0.2], [2.0, 5.0, 0.3, -2.0, 0.1], [-1.0, 1.0, 0.2, 0.1, 3.0]]
    vectors = [{"a": torch.tensor(row[:2]), "b": torch.tensor(row[2:])} for row in rows]
    # Three entries of each stay. The fourth weight's two cancel, and it takes the sign of the majority.
    assert_close(merging.ties(vectors, 0.5, 0.6), {"a": torch.tensor([1.5, 1.5]), "b": torch.tensor([0, 1, 1.5])})
    negated = merging.ties([times(vector, -1) for vector in vectors], 0.5, 0.6)
    assert_close(negated["b"], torch.tensor([0, -1, -1.5]))


def test_dare_is_unbiased():
    torch.manual_seed(0)
    found = merging.dare([{"w": torch.full((200_000,), 2.0)}], scale=0.3, drop=0.9)["w"]
    assert found.unique().tolist() == pytest.approx([0, 6])
    assert float(found.mean()) == pytest.approx(0.6, rel=0.02)


@quick
@given(seeds)
def test_regmean_solves_its_least_squares_and_can_be_taken_one_model_at_a_time(seed):
    models, inputs = drawn(seed, 3), torch.randn(3, 20, 6, generator=torch.Generator().manual_seed(seed))
    grams = [{"w": x.T @ x} for x in inputs]
    outputs = torch.cat([x @ model["w"].T for x, model in zip(inputs, models, strict=True)])
    best = torch.linalg.lstsq(inputs.flatten(0, 1), outputs).solution.T
    assert_close(merging.regmean(models, grams, keep=1), merging.average(models) | {"w": best})
    assert_close(merging.regmean([models[0]] * 3, grams), models[0])
    two = merging.regmean(models[:2], grams[:2]), merging.task_arithmetic(grams[:2])
    assert_close(merging.regmean([two[0], models[2]], [two[1], grams[2]], [2, 1]), merging.regmean(models, grams))


def test_regmean_averages_the_weights_of_inputs_that_are_always_zero():
    models = drawn(0, 2)
    assert_close(merging.regmean(models, [{"w": torch.zeros(6, 6)}] * 2), merging.average(models))
    found = merging.regmean(models, [{"w": torch.eye(6)[0].diag()}, {"w": torch.zeros(6, 6)}])["w"]
    assert_close(found, torch.cat([models[0]["w"][:, :1], merging.average(models)["w"][:, 1:]], 1))


@pytest.mark.parametrize("kind", ["none", "pooled", "per-class"])
def test_pooled_moments_are_those_of_all_the_examples_with_shared_ones_once(kind):
    features, labels = torch.randn(60, 5, generator=torch.Generator().manual_seed(0)) + 3, torch.arange(60) // 15

    def gathered(rows):
        places, own = labels[rows].unique(return_inverse=True)
        moments.add_(found := moments.empty(len(places), 5, kind, features.device), features[rows], own)
        return found, places

    parts = [(*gathered(slice(0, 25)), 1), (*gathered(slice(18, 60)), 1), (*gathered(slice(18, 25)), -1)]
    assert_close(pooled(parts, 4, kind), gathered(slice(None))[0], rtol=1e-4, atol=1e-4)
