"""Each baseline's gradient against that of its paper's loss, written out."""

import copy

import pytest
import torch
from methods.lessons import begin, follow, lesson
from parts.nets import make_net, make_step, make_task
from torch.nn import functional as F

from perdure.core.net import Net
from perdure.core.stage import Do, Fit
from perdure.engine.step import step as learn
from perdure.methods import registry
from perdure.parts.fisher import fisher
from perdure.parts.penalty import flat_weights

QUICK = {"train.epochs": 2, "train.optimiser": "sgd", "train.momentum": 0, "train.lr": 0.05}


def taught(name, tasks=1, **settings):
    """A method that has learned so many tasks of two classes, and the weights after each."""
    method = registry.build(registry.resolve({"method": name} | QUICK | settings))
    net, history = Net(make_net().backbone, method.head(256)), []
    for index in range(tasks):
        task = make_task([2 * index, 2 * index + 1] * 4, index, 2 * index)
        learn(method, net, task)
        history.append((copy.deepcopy(net), task))
    return method, net, history


def next_step(method, net, index=1, heads=None, **train):
    """One step of the next task, from weights that have moved. Returns it, and its gradient."""
    task = make_task([2 * index, 2 * index + 1] * 3, index, 2 * index, heads)
    method.grow(net, task)
    plan = method.wrapped_plan(net, task)
    for stage in plan:
        if isinstance(stage, Do) and stage.phase == "prepare":
            stage.action(net, task)
    for weight in net.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    parts = next(stage for stage in plan if isinstance(stage, Fit)).parts
    step = make_step(net, task, *parts, **train)
    step.forward().backward()
    for part in parts:
        part.gradient(step)
    return step, torch.cat([weight.grad.flatten() for weight in net.parameters()])


def gradient(loss, net):
    return torch.cat([each.flatten() for each in torch.autograd.grad(loss, net.parameters())])


def own_loss(net, step):
    return F.cross_entropy(net(step.inputs[:6]), step.labels[:6])


def quadratic(net, old, importance, centre=None):
    """Over the weights that `old` had."""
    pieces = importance.split([weight.numel() for weight in old.parameters()])
    triples = zip(net.parameters(), (centre or old).parameters(), pieces, strict=True)
    return sum(x @ (w.flatten()[: len(x)] - was.detach().flatten()[: len(x)]).square() for w, was, x in triples)


@pytest.mark.parametrize(("online", "decay"), [(False, 1), (True, 0.5)])
def test_ewc_penalises_by_each_tasks_fisher_and_protects_rows_that_came_later(online, decay):
    method, net, history = taught("ewc", 2, strength=7, online=online, decay=decay, estimator="exact")
    step, ours = next_step(method, net, 2)
    penalty = sum(
        scale * quadratic(net, old, fisher(old, task.train, "exact", 8), history[1][0] if online else old)
        for scale, (old, task) in zip((decay, 1), history, strict=True)
    )
    assert (
        torch.autograd.grad(penalty, net.head.weight, retain_graph=True)[0].any(1).tolist() == [True] * 4 + [False] * 2
    )
    torch.testing.assert_close(ours, gradient(own_loss(net, step) + 7 / 2 * penalty, net))


def test_si_credits_each_weight_with_its_share_of_the_fall_in_loss():
    method, net, [(old, task)] = taught("si", strength=3, damping=1e-3, schedule="constant", epochs=4)
    plain = make_net(classes=2)
    plain.head.weight.data.zero_()
    start, credit = flat_weights(plain), 0
    for _ in range(4):
        slope = gradient(F.cross_entropy(plain(task.train.inputs), task.train.labels), plain)
        credit += 0.05 * slope.square()
        torch.nn.utils.vector_to_parameters(flat_weights(plain) - 0.05 * slope, plain.parameters())
    importance = credit / ((flat_weights(plain) - start).square() + 1e-3)
    step, ours = next_step(method, net)
    expected = gradient(own_loss(net, step) + 3 * quadratic(net, old, importance), net)
    torch.testing.assert_close(ours, expected, rtol=1e-3, atol=1e-4)
    recorded = torch.cat([each.flatten() for *_, each in method.path._before])
    torch.testing.assert_close(recorded, gradient(own_loss(net, step), net))


@pytest.mark.parametrize("heads", [None, torch.tensor([0, 0, 1, 1, 2, 2])])
def test_lwf_distils_the_old_classes_head_by_head(heads):
    method, net, history = taught("lwf", 2, strength=3)
    step, ours = next_step(method, net, 2, heads)
    scores, answers = net(step.inputs), history[1][0](step.inputs).detach()
    loss = own_loss(net, step) if heads is None else F.cross_entropy(scores[:, 4:], step.labels - 4)
    for old in [slice(4)] if heads is None else [slice(2), slice(2, 4)]:
        target = (answers[:, old] / 2).softmax(1)
        loss = loss + 3 * (target * (target.log() - (scores[:, old] / 2).log_softmax(1))).sum(1).mean()
    torch.testing.assert_close(ours, gradient(loss, net))


def test_lwfs_warm_up_leaves_the_backbone_alone():
    from perdure.engine.fit import fit

    method, net, [(old, _)] = taught("lwf", warm_up=1)
    task = make_task([2, 3], 1, 2)
    method.grow(net, task)
    copying, warm_up, *_ = method.plan(net, task)
    copying.action(net, task)
    fit(warm_up, net, task, 0)
    torch.testing.assert_close(net.backbone.state_dict(), old.backbone.state_dict(), rtol=0, atol=0)
    assert net.head.weight[2:].any()


def test_er_takes_one_mean_over_the_batch_and_the_draw():
    method, net, [(_, old)] = taught("er")
    step, ours = next_step(method, net)
    inputs, labels = torch.cat([step.inputs[:6], old.train.inputs]), torch.cat([step.labels[:6], old.train.labels])
    torch.testing.assert_close(ours, gradient(F.cross_entropy(net(inputs), labels), net))


@pytest.mark.parametrize("opposed", [True, False])
def test_agem_projects_only_a_gradient_that_opposes_the_memorys(opposed):
    method, net, _ = taught("a-gem")
    memory = method.memory
    memory.labels = memory.labels + (0 if opposed else 2)
    step, ours = next_step(method, net)
    plain, reference = (
        gradient(own_loss(net, step), net),
        gradient(F.cross_entropy(net(memory.inputs), memory.labels), net),
    )
    assert (plain @ reference < 0) == opposed
    torch.testing.assert_close(ours, plain - opposed * (plain @ reference) / (reference @ reference) * reference)


def test_der_matches_stored_logits_on_one_draw_and_labels_on_another():
    method, net, _ = taught("der++", alpha=0.7, beta=0.2, examples=3)
    step, ours = next_step(method, net)
    memory, (first, second) = method.memory, step.slots.split(3)
    matched = F.mse_loss(net(memory.inputs[first])[:, :2], memory.logits[first])
    labelled = F.cross_entropy(net(memory.inputs[second]), memory.labels[second])
    torch.testing.assert_close(ours, gradient(own_loss(net, step) + 0.7 * matched + 0.2 * labelled, net))


def test_er_ace_hides_the_old_classes_from_new_examples_alone():
    method, net, [(_, old)] = taught("er-ace")
    step, ours = next_step(method, net)
    new = F.cross_entropy(net(step.inputs[:6])[:, 2:], step.labels[:6] - 2)
    torch.testing.assert_close(ours, gradient(new + F.cross_entropy(net(old.train.inputs), old.train.labels), net))


def test_icarl_takes_old_targets_from_the_teacher_and_predicts_by_exemplar_means():
    method, net, [(old, _)] = taught("icarl", size=4)
    features, labels = F.normalize(net.features(method.memory.inputs)), method.memory.labels
    means = F.normalize(torch.stack([features[labels == k].mean(0) for k in (0, 1)]))
    inputs = torch.randn(50, 5)
    assert torch.equal(net(inputs).argmax(1), torch.cdist(F.normalize(net.features(inputs)), means).argmin(1))
    step, ours = next_step(method, net)
    answers = old.head.trained(old.features(step.inputs)).sigmoid().detach()
    targets = torch.cat([answers, F.one_hot(step.labels - 2)], dim=1)
    torch.testing.assert_close(ours, gradient(F.binary_cross_entropy(net(step.inputs).sigmoid(), targets), net))


@pytest.mark.parametrize("name", ["er", "a-gem", "der++", "er-ace", "icarl"])
@pytest.mark.parametrize("wrapper", ["weighted", "trend"])
def test_steering_changes_what_every_replay_method_learns_after_the_first_task(name, wrapper):
    settings = {"epochs": 8, "batch_size": 3, "lr": 2 if name == "icarl" else 0.3}
    _, _, plain = taught(name, 2, **settings)
    _, _, steered = taught(
        f"{name}+{wrapper}", 2, **settings, **{"metric" if wrapper == "weighted" else "signal": "ctl"}
    )
    same = [torch.equal(flat_weights(a), flat_weights(b)) for (a, _), (b, _) in zip(plain, steered, strict=True)]
    assert same == [True, False]


@pytest.mark.parametrize("name", ["er", "a-gem", "der++", "er-ace", "icarl"])
def test_over_twenty_tasks_no_pass_outgrows_its_batch_and_draws_and_the_memory_stays_flat(name):
    method = registry.build(registry.resolve({"method": name, "size": 20, "epochs": 1, "batch_size": 8}))
    net, largest = Net(make_net().backbone, method.head(256)), []
    net.backbone.register_forward_hook(lambda module, inputs, _: largest.append(module.training * len(inputs[0])))
    for index in range(20):
        learn(method, net, make_task([index] * (1 if index % 2 else 33), index, index))
        assert len(method.memory) <= 20
    assert max(largest) <= 8 * {"icarl": 1, "a-gem": 1, "der++": 3}.get(name, 2)


def test_trends_can_follow_single_examples():
    method, _, _ = taught("er+trend", 2, epochs=6, lr=0.3, signal="ctl", per="example")
    history = method.wrappers["trend"].trend.history
    assert history.shape == (2, 8, 3)
    assert len(history[1, :, -1].unique()) == 8


@pytest.mark.parametrize("random", [False, True])
def test_a_random_head_draws_the_new_rows_alone(random):
    method, net = begin("gpm", **{"train.random_head": random})
    old = follow(method, net, lesson(0))["protect"]["head.weight"]
    follow(method, net, lesson(1), until="train")
    kept, new = net.head.weight.detach().split(2)
    assert torch.equal(kept, old)
    # A uniform draw within 1 / sqrt(width) has a third as its rows' mean squared length.
    assert float(new.square().sum(1).mean()) == pytest.approx(random / 3, rel=0.2)
