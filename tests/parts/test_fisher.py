import copy

import pytest
import torch
from parts.nets import make_net
from torch import nn
from torch.nn import functional as F

from perdure.core.task import Examples
from perdure.parts.fisher import fisher


def case(name):
    labels = torch.tensor([0, 1, 2, 3, 3, 2, 0, 0])
    if name in ("convnet", "resnet18-slim", "grey-mlp"):
        net = make_net(name, kind="image", size=8)
        inputs = torch.randint(256, (8, 3, 8, 8), dtype=torch.uint8)
        with torch.no_grad():
            net.train()(inputs)
        return net.eval(), Examples(inputs, labels)
    module = nn.Sequential(nn.Linear(5, 7), nn.LayerNorm(7), nn.Dropout()) if name == "own" else name
    return make_net(module), Examples(torch.randn(8, 5), labels)


def squared_gradient(net, inputs, labels, columns=slice(None)):
    gradients = torch.autograd.grad(F.cross_entropy(net(inputs)[:, columns], labels), net.parameters())
    return torch.cat([gradient.flatten() for gradient in gradients]).square()


def by_loop(net, examples, estimator):
    total = 0
    for x, label in zip(examples.inputs[:, None], examples.labels, strict=True):
        probabilities = net(x).softmax(1)[0].detach()
        weights = {
            "exact": probabilities,
            "empirical": F.one_hot(label, 4),
            "predicted": probabilities == probabilities.max(),
        }
        total += sum(p * squared_gradient(net, x, torch.tensor([k])) for k, p in enumerate(weights[estimator]) if p)
    return total / len(examples)


def close(ours, theirs, within=1e-3):
    assert (ours - theirs).norm() < within * theirs.norm()


@pytest.mark.parametrize("estimator", ["exact", "empirical", "predicted"])
@pytest.mark.parametrize("name", ["small-mlp", "grey-mlp", "convnet", "resnet18-slim", "own"])
def test_it_equals_a_loop_over_examples_at_any_batch_size_and_order(name, estimator):
    net, examples = case(name)
    expected = by_loop(net, examples, estimator)
    for batch_size in (1, 3, 8):
        ours = fisher(net, examples.take(torch.randperm(8)), estimator, batch_size)
        close(ours, expected)
        torch.testing.assert_close(ours, expected, rtol=0.01, atol=1e-5 * float(expected.max()))


def test_sampled_labels_average_to_the_exact_value():
    net, examples = case("small-mlp")
    close(fisher(net, examples.take(torch.arange(16_000) % 8), "sampled", 500), by_loop(net, examples, "exact"), 0.05)


def test_the_batch_estimator_squares_each_batchs_mean_gradient():
    net, examples = case("small-mlp")
    batches = zip(examples.inputs.split(3), examples.labels.split(3), strict=True)
    expected = sum(len(labels) * squared_gradient(net, inputs, labels) for inputs, labels in batches) / 8
    close(fisher(net, examples, "batch-empirical", 3), expected)


def test_with_a_task_id_only_the_examples_own_head_counts():
    net, examples = case("small-mlp")
    one = Examples(examples.inputs[:1], torch.tensor([3]))
    expected = squared_gradient(net, one.inputs, torch.tensor([1]), slice(2, 4))
    close(fisher(net, one, "empirical", 4, torch.tensor([0, 0, 1, 1])), expected)


@pytest.mark.parametrize("name", ["convnet", "own"])
def test_it_changes_no_buffer_mode_or_gradient(name):
    net, examples = case(name)
    net.train().head.eval()
    state, modes = copy.deepcopy(net.state_dict()), [module.training for module in net.modules()]
    fisher(net, examples, "sampled", 3)
    torch.testing.assert_close(net.state_dict(), state, rtol=0, atol=0)
    assert modes == [module.training for module in net.modules()]
    assert all(weight.grad is None for weight in net.parameters())
