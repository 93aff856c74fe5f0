import copy

import pytest
import torch
from parts.nets import make_net, make_step, make_task
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from perdure.core.stage import Fit
from perdure.engine.fit import fit
from perdure.nets.projection_nets import ReluDrop
from perdure.ops import subspaces
from perdure.parts.fisher import fisher
from perdure.parts.layers import grams, projectable, rows, width
from perdure.parts.projection import Project
from perdure.settings.spec import TrainSpec


def images(count, size):
    return torch.randint(256, (count, 3, size, size), dtype=torch.uint8)


def random_bases(layers):
    return {name: torch.linalg.qr(torch.randn(width(layer), 7)).Q for name, layer in layers.items()}


def projecting(layers, bases):
    return Project(layers, lambda name: subspaces.projector(bases[name], -torch.ones(7)))


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv2d(3, 4, 3, bias=False), (2, 3, 8, 9)),
        (nn.Conv2d(3, 4, (2, 3), stride=(2, 1), padding=(1, 2), dilation=2, bias=False), (2, 3, 8, 9)),
        (nn.Conv2d(3, 4, 3, padding="same", padding_mode="reflect", bias=False), (2, 3, 8, 9)),
        (nn.Conv1d(3, 4, 4, stride=3, bias=False), (2, 3, 11)),
        (nn.Conv3d(2, 4, 2, padding=1, bias=False), (2, 2, 3, 4, 5)),
    ],
)
def test_the_weight_times_the_patches_is_the_convolution(layer, shape):
    x = torch.randn(shape)
    assert_close(rows(layer, x) @ layer.weight.flatten(1).T, layer(x).movedim(1, -1).reshape(-1, 4))


def test_gram_matrices_take_each_layers_own_count_and_change_nothing():
    net = make_net("convnet", kind="image", size=8).train()
    task, before = make_task([0, 1] * 5, inputs=images(10, 8)), copy.deepcopy(net.state_dict())
    layers = projectable(net, task)
    first, *_, head = grams(net, task.train, layers, [3, 10]).values()
    assert all(module.training for module in net.modules())
    assert_close(net.state_dict(), before, atol=0, rtol=0)
    patches = rows(next(iter(layers.values())), net.backbone.normalise(task.train.inputs[:3]))
    features = net.eval().features(task.train.inputs).detach()
    assert_close(first.float(), patches.T @ patches, atol=1e-3, rtol=1e-4)
    assert_close(head.float(), features.T @ features)


def test_projecting_the_inputs_gives_the_dense_projection_of_the_gradient():
    net = make_net("alexnet", kind="image", size=19)
    task = make_task([0, 1, 2, 3] * 2, inputs=images(8, 19))
    layers = projectable(net, task)
    bases, weights = random_bases(layers), [layer.weight for layer in layers.values()]
    plain = torch.autograd.grad(make_step(net, task).forward(), weights)
    part = projecting(layers, bases)
    step = make_step(net, task, part, optimiser="sgd")
    step.forward().backward()
    part.gradient(step)
    for weight, gradient, basis in zip(weights, plain, bases.values(), strict=True):
        assert_close(weight.grad.flatten(1), gradient.flatten(1) @ (torch.eye(len(basis)) - basis @ basis.T))
    assert all("forward" not in vars(layer) for layer in layers.values())


@pytest.mark.parametrize(
    "train",
    [{"optimiser": "sgd"}, {"optimiser": "sgd", "weight_decay": 0.1}, {"optimiser": "adam"}, {"weight_decay": 0.1}],
)
def test_no_optimiser_moves_a_layer_along_its_basis(train):
    net = make_net("lenet", kind="image", size=4)
    task = make_task([0, 1, 2, 3] * 2, inputs=images(8, 4))
    layers = projectable(net, task)
    bases, before = random_bases(layers), copy.deepcopy(layers)
    fit(Fit("train", "learn", TrainSpec(epochs=3, lr=0.01, **train), (projecting(layers, bases),)), net, task, 0)
    for name, basis in bases.items():
        moved = (layers[name].weight - before[name].weight).flatten(1)
        assert (moved @ basis).norm() < 1e-4 * moved.norm()


@pytest.mark.parametrize("pool", [False, True])
def test_the_reordered_dropout_has_the_value_and_gradient_of_the_usual_order(pool):
    x, outcomes = torch.randn(4, 3, 6, 6, requires_grad=True), []
    torch.manual_seed(0)
    mask = ReluDrop(0.2, False)(torch.ones_like(x))
    torch.manual_seed(0)
    for y in (ReluDrop(0.2, pool)(x.clone()), F.max_pool2d(x.relu() * mask, 2 if pool else 1)):
        outcomes.append((y, torch.autograd.grad(y.square().sum(), x)))
    assert_close(*outcomes)


def test_a_per_sample_fisher_holds_the_batch_statistics_fixed():
    net = make_net("alexnet", kind="image", size=19)
    task, twin = make_task([0, 1, 2, 3], inputs=images(4, 19)), copy.deepcopy(net)

    def keep(layer, inputs):
        if layer.running_mean is None:
            axes = [0, *range(2, inputs[0].ndim)]
            layer.running_var, layer.running_mean = torch.var_mean(inputs[0].detach(), axes, correction=0)

    for layer in twin.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.register_forward_pre_hook(keep)
    losses = F.cross_entropy(twin(task.train.inputs), task.train.labels, reduction="none")
    each = [torch.autograd.grad(loss, list(twin.parameters()), retain_graph=True) for loss in losses]
    slow = torch.stack([torch.cat([g.flatten() for g in gradients]) for gradients in each]).square().mean(0)
    assert_close(fisher(net, task.train, "empirical", 2), slow, atol=1e-4, rtol=2e-3)
    assert net.backbone.batch_statistics
