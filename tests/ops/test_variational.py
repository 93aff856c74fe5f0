import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.distributions import Categorical, Normal, kl_divergence
from torch.nn import functional as F

from perdure.ops import moments
from perdure.ops.variational import Gaussians, divergence, mutual_information, noisy_linear

quickly = settings(max_examples=25, derandomize=True, deadline=None)
seeds = st.integers(0, 10**6)


def normal(q):
    return Normal(q.mean, (q.log_variance / 2).exp())


@quickly
@given(seeds, st.floats(0.01, 4))
def test_the_divergence_is_the_library_s_and_never_negative(seed, scale):
    torch.manual_seed(seed)
    q, prior = (Gaussians(*(scale * torch.randn(2, 4, 5, dtype=torch.float64))) for _ in range(2))
    assert divergence(q, prior) == pytest.approx(kl_divergence(normal(q), normal(prior)).sum())
    assert divergence(q, prior) > 0 == divergence(q, q)


def test_at_the_prior_its_gradient_is_exactly_zero_so_adam_moves_no_idle_weight():
    both = torch.randn(2, 50).requires_grad_()
    assert not torch.autograd.grad(divergence(Gaussians(*both), Gaussians(*both.detach())), both)[0].any()


def test_sampling_pre_activations_matches_sampling_weights():
    torch.manual_seed(0)
    q, inputs = Gaussians(torch.randn(3, 6), torch.randn(3, 6) - 1), torch.randn(4, 5)
    slow = F.pad(inputs, (0, 1), value=1.0) @ normal(q).sample((40_000,)).mT
    fast = noisy_linear(inputs.expand(40_000, 4, 5), q)
    torch.testing.assert_close(fast.mean(0), slow.mean(0), atol=0.06, rtol=0)
    torch.testing.assert_close(fast.var(0), slow.var(0), atol=0, rtol=0.04)
    torch.testing.assert_close(noisy_linear(inputs, q, 0.0), inputs @ q.mean[:, :5].T + q.mean[:, 5])


@quickly
@given(seeds, st.integers(1, 12), st.integers(1, 12), st.sampled_from([0.1, 3, 300]))
def test_mutual_information_is_the_formula_s_and_within_its_bounds(seed, samples, classes, scale):
    torch.manual_seed(seed)
    logs = (scale * torch.randn(samples, 7, classes)).log_softmax(2)
    found, answers = mutual_information(logs), logs.double().exp()
    expected = Categorical(answers.mean(0)).entropy() - Categorical(answers).entropy().mean(0)
    torch.testing.assert_close(found, expected.float(), atol=1e-4, rtol=0)
    assert 0 <= found.min() <= found.max() <= math.log(min(samples, classes)) + 1e-5
    assert mutual_information(logs[:1].expand(5, -1, -1)).max() < 1e-5


def exact_posterior(x, y):
    """The mean and precision of linear regression with unit noise and the prior N(0, I)."""
    precision = torch.eye(x.shape[1]) + x.T @ x
    return torch.linalg.solve(precision, x.T @ y), precision


def mean_field_posterior(batches):
    """VCL on that regression, where the expected likelihood has a closed form."""
    prior = Gaussians(*torch.zeros(2, 2, dtype=torch.float64))
    for x, y in batches:
        both, x = torch.stack(prior).requires_grad_(), x.double()
        optimiser = torch.optim.LBFGS([both], max_iter=100, line_search_fn="strong_wolfe")

        def loss(both=both, x=x, y=y, prior=prior):
            errors = (x @ both[0] - y).square() + x.square() @ both[1].exp()
            total = errors.sum() / 2 + divergence(Gaussians(*both), prior)
            (both.grad,) = torch.autograd.grad(total, both)
            return total.detach()

        optimiser.step(loss)
        prior = Gaussians(*both.detach())
    return prior.mean.float(), (-prior.log_variance).exp().float()


@pytest.mark.parametrize("correlated", [False, True])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_sequential_posteriors_are_exact_with_a_full_covariance_or_orthogonal_features(correlated, order):
    xs = torch.tensor([[[3.0, 3], [2, 2]], [[3, 1], [1, 2]]] if correlated else [[[3.0, 3], [3, -3]], [[2, 0], [0, 1]]])
    ys = torch.tensor([[9.0, 7], [-3, 2]])
    mean, precision = exact_posterior(xs.flatten(0, 1), ys.flatten())

    full = moments.empty(1, 3, "pooled", xs.device)
    for task in order:
        moments.add_(full, torch.cat([xs[task], ys[task, :, None]], 1), torch.zeros(2, dtype=torch.long))
    products = moments.symmetric(full.scatter[0]) + full.counts * full.means.T @ full.means
    torch.testing.assert_close(torch.eye(2) + products[:2, :2], precision)
    torch.testing.assert_close(torch.linalg.solve(precision, products[:2, 2]), mean)

    found, diagonal = mean_field_posterior([(xs[task], ys[task]) for task in order])
    torch.testing.assert_close(diagonal, precision.diagonal(), rtol=1e-2, atol=0)
    assert (found - mean).abs().max() > 0.1 if correlated else torch.allclose(found, mean, atol=1e-3)
