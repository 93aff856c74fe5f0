"""The variational objective against its formula, and the recipes through `learn`."""

import numpy as np
import pytest
import torch
from api.journeys import snapshot, teach, vectors
from torch.distributions import Normal, kl_divergence
from torch.nn import functional as F

import perdure
from perdure.core.stage import Fit
from perdure.core.state import dump
from perdure.core.task import Examples, Task
from perdure.engine.fit import fit
from perdure.engine.learner import Learner
from perdure.engine.step import step
from perdure.methods import registry
from perdure.methods.bayesian.slca import NormalisedLogits
from perdure.store.store import Store

SMALL = {"bayes.hidden": 16, "bayes.samples": 8, "train.epochs": 2, "train.batch_size": 1000}
TUNED = {"backbone": "small-mlp", "train.epochs": 3, "train.lr": 0.01, "generator.draws": 64}


def learner(name, settings=SMALL, **more):
    recipe = registry.resolve({"method": name, "backbone": "identity"} | settings | more)
    made = Learner.create(recipe, "vector", 24, None, torch.device("cpu"))
    return made.method, made.net


def task(index, each=10, multi_head=False):
    names = "abcdef"[2 * index : 2 * index + 2]
    train = Examples(torch.from_numpy(vectors(names, each)[0]), torch.arange(2).repeat_interleave(each) + 2 * index)
    heads = torch.arange(2 * index + 2) // 2 if multi_head else None
    return Task(index, tuple(names), train, train.take(torch.arange(0)), known=2 * index, heads=heads)


def first_loss(method, net, coming):
    """The first step of the task's training, and its loss."""
    torch.manual_seed(0)
    method.grow(net, coming)
    stage = next(stage for stage in method.plan(net, coming) if stage.name == "train")
    first = next(stage.steps(net.train(), coming))
    return first, first.forward()


def divergence(net, prior=None):
    """From N(0, 1), except for the rows that `prior` has."""
    total, prior = 0, prior or {}
    for depth, layer in enumerate(net.head.layers):
        mean, log_variance = torch.zeros(2, *layer.mean.shape)
        for rows, name in ((mean, "mean"), (log_variance, "log_variance")):
            known = prior.get(f"layers.{depth}.{name}", rows)
            rows[: len(known)] = known
        q = Normal(layer.mean, (layer.log_variance / 2).exp())
        total += kl_divergence(q, Normal(mean, (log_variance / 2).exp())).sum()
    return total


def test_on_the_first_task_all_three_have_the_same_loss_and_without_replay_the_hybrid_is_vcl():
    (first, loss), *others = (first_loss(*learner(name), task(0)) for name in ("vcl", "vgr", "vcl-vgr"))
    assert all(torch.equal(loss, other) for _, other in others)
    torch.testing.assert_close(loss, F.cross_entropy(first.scores, first.labels) + divergence(first.net) / 20)
    pairs = [learner("vcl"), learner("vcl-vgr", replay=False)]
    for method, net in pairs:
        for index in range(2):
            step(method, net, task(index))
    assert dump(pairs[0][1]) == dump(pairs[1][1])


def test_vcl_s_prior_is_a_frozen_copy_of_the_last_posterior_and_kl_is_divided_by_the_task_s_size():
    method, net = learner("vcl", batch_size=5, train_samples=3)
    step(method, net, task(0))
    posterior = {name: weight.detach().clone() for name, weight in net.head.named_parameters()}
    first, loss = first_loss(method, net, task(1))
    torch.testing.assert_close(loss, F.cross_entropy(first.scores, first.labels) + divergence(net, posterior) / 20)
    assert len(first.labels) == 15
    fit(next(stage for stage in method.plan(net, task(1)) if isinstance(stage, Fit)), net, task(1), 0)
    for name, prior in method.prior.tensors().items():
        assert torch.equal(prior, posterior[name]) and not prior.requires_grad
        assert not torch.equal(prior, net.head.get_parameter(name)[: len(prior)])


@pytest.mark.parametrize("draws", [10, 5])
def test_with_the_old_data_as_its_generator_vgr_has_the_joint_loss(monkeypatch, draws):
    method, net = learner("vgr", balanced=False, draws=draws, log_variance=-30)
    step(method, net, task(0))
    old = task(0).train.inputs[:: 10 // draws]
    monkeypatch.setattr(method.generators, "draw", lambda counts: old)
    _, loss = first_loss(method, net, task(1, each=15))
    inputs = torch.cat([old.repeat_interleave(10 // draws, 0), task(1, each=15).train.inputs])
    labels = torch.cat([task(0).train.labels, task(1, each=15).train.labels])
    likelihood = loss - divergence(net) / 50
    torch.testing.assert_close(likelihood, F.cross_entropy(net(inputs), labels), atol=1e-3, rtol=0)


def test_a_prediction_is_the_mean_softmax_over_weight_samples_alone_or_in_any_batch():
    method, net = learner("vcl", samples=1000, log_variance=-2)
    step(method, net, task(0))
    inputs, before = task(0).train.inputs, dump(net)
    scores = net.train().scores(task(0).train)
    assert dump(net) == before
    torch.testing.assert_close(net.eval()(inputs[3:4]), scores[3:4])
    x = (inputs * net.head.scale).expand(4000, -1, -1)
    for depth, layer in enumerate(net.head.layers):
        weights = Normal(layer.mean, (layer.log_variance / 2).exp()).sample((4000,))
        x = F.pad(x.relu() if depth else x, (0, 1), value=1.0) @ weights.mT
    torch.testing.assert_close(scores.exp(), x.softmax(2).mean(0), atol=0.05, rtol=0)
    assert net.head.information(inputs).min() > 0.1
    for layer in net.head.layers:
        layer.log_variance.data.fill_(-40)
    assert net.head.information(inputs).max() < 1e-5


@pytest.mark.parametrize("multi_head", [False, True])
@pytest.mark.parametrize("pick", ["random", "k-centre"])
def test_the_posterior_that_is_passed_on_is_vcl_s_on_the_examples_outside_the_coreset(pick, multi_head):
    (method, net), (plain, rest) = learner("vcl-coreset", pick=pick, rescale=False), learner("vcl", rescale=False)
    for index in range(2):
        whole = task(index, multi_head=multi_head)
        step(method, net, whole)
        outside = (torch.cdist(whole.train.inputs, method.features).amin(1) > 0.1).nonzero()[:, 0]
        assert len(outside) == 10
        step(plain, rest, Task(**vars(whole) | {"train": whole.train.take(outside)}))
    assert all(torch.equal(weight, rest.head.get_parameter(name)) for name, weight in net.head.named_parameters())
    assert method.labels.bincount().tolist() == [5] * 4
    assert len(net.head.copies) == len(net.head.weights()) * (2 if multi_head else 1)
    assert not torch.allclose(net.scores(whole.train), rest.scores(whole.train))


def test_the_control_learns_nothing_but_the_coreset():
    states = []
    for spoiled in (False, True):
        (method, net), only = (
            learner("coreset-only", pick="k-centre", rescale=False, **{"coreset.per_class": 1}),
            task(0),
        )
        only.train.inputs[1:10] *= -1 if spoiled else 1
        step(method, net, only)
        states.append(dump(net.head))
    assert states[0] == states[1]


def test_with_task_ids_vcl_leaves_the_old_heads_as_they_were_and_warming_up_moves_no_variance():
    method, net = learner("vcl", warm_up=2)
    variances = []
    step(method, net, task(0, multi_head=True), lambda *given: (fit(*given), variances.append(spread(net))))
    assert variances[0] == 0 < variances[1]
    old = net.head.layers[-1].mean.detach().clone()
    step(method, net, task(1, multi_head=True))
    assert torch.equal(net.head.layers[-1].mean[:2], old)
    torch.testing.assert_close(net.scores(task(1).train).exp().view(20, 2, 2).sum(2), torch.ones(20, 2))


def spread(net):
    return float(net.head.layers[0].log_variance.detach().std())


def test_slca_trains_on_its_own_classes_and_goes_on_from_the_head_before_alignment():
    method, net = learner("slca", TUNED, weight_decay=0)
    step(method, net, task(0))
    first = net.head.weight.detach().clone()
    step(method, net, task(1))
    assert not torch.equal(net.head.weight[:2], first)
    method.grow(net, task(2))
    assert torch.equal(net.head.weight[:2], first)


def test_alignment_divides_the_logits_by_the_mean_of_each_task_s_norm():
    first, _ = first_loss(*learner("slca", TUNED), task(0, each=1))
    first.scores, first.labels = torch.tensor([[3.0, 4, 1], [0, 2, -6]]), torch.tensor([0, 2])
    expected = F.cross_entropy(first.scores / torch.tensor([[0.3], [0.4]]), first.labels)
    torch.testing.assert_close(NormalisedLogits(torch.tensor([0, 0, 4]), 0.1).loss(first, None), expected)


def test_cofima_is_slca_with_a_fisher_weighted_merge():
    (method, net), (plain, unmerged) = learner("cofima", TUNED), learner("slca", TUNED)
    name = "backbone.layers.0.weight"
    for each in ((method, net), (plain, unmerged)):
        step(*each, task(0))
    old, before = net.get_parameter(name).detach().clone(), method.fisher[name]
    for each in ((method, net), (plain, unmerged)):
        step(*each, task(1))
    now, new = method.fisher[name], unmerged.get_parameter(name).detach()
    expected = (0.4 * now * new + 0.6 * before * old) / (0.4 * now + 0.6 * before)
    defined = now + before > 1e-20
    torch.testing.assert_close(net.get_parameter(name)[defined], expected[defined])
    assert 0 < now.max() <= 1e-4 and not torch.allclose(expected[defined], new[defined])


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [("vgr", {}), ("vgr", {"kind": "gan"}), ("vcl-vgr", {}), ("coreset-only", {}), ("slca", {}), ("cofima", {})],
)
def test_learn_keeps_the_old_classes_even_one_with_a_single_example(tmp_path, recipe, settings):
    inputs, labels = vectors("abc")
    model, first = tmp_path / "model", {"new": True, "recipe": recipe, "settings": settings}
    assert perdure.learn(model, inputs[:61], labels[:61], **first).accepted
    assert teach(model, "de").accepted
    assert perdure.evaluate(model, *vectors("abcde", seed=9)).accuracy > 0.9


def test_a_loss_that_stops_being_finite_is_an_error_and_leaves_the_model_as_it_was(tmp_path):
    teach(model := tmp_path / "model", "ab", recipe="vgr", settings=SMALL, force=True)
    before = snapshot(model)
    with pytest.raises(perdure.PerdureError, match="The loss stopped being finite in epoch 2 of the stage 'train'"):
        teach(model, "cd", settings={"train.lr": 1e30})
    assert snapshot(model) == before


def test_an_update_cannot_store_settings_that_would_stop_the_model_from_opening(tmp_path):
    teach(model := tmp_path / "model", "ab", recipe="vgr", settings=SMALL, force=True)
    with pytest.raises(perdure.PerdureError, match="must be 0"):
        teach(model, "cd", settings={"weight_decay": 0.1}, force=True)
    assert perdure.load(model).version == 1


def test_a_coreset_is_private_and_generators_need_no_probe(tmp_path):
    teach(tmp_path / "core", "ab", recipe="vcl-coreset", settings=SMALL, force=True)
    assert Store(tmp_path / "core").version().files.method.startswith("probe/")
    teach(tmp_path / "vgr", "ab", recipe="vgr", settings={"probe.keep": "nothing"})
    assert not (tmp_path / "vgr/probe").exists()


@pytest.mark.parametrize(
    ("recipe", "settings", "message"),
    [
        ("vcl", {"weight_decay": 0.1}, "must be 0"),
        ("vgr", {"augment": "crop-flip"}, "must be none"),
        ("vcl-coreset", {"replay": True}, "use vgr"),
        ("vcl-coreset", {"probe.keep": "nothing"}, "forbids"),
        ("coreset-only", {"prior": "previous"}, "use vcl-coreset"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, recipe, settings, message):
    with pytest.raises(perdure.PerdureError, match=message):
        perdure.learn(tmp_path / "model", np.eye(2), "ab", new=True, recipe=recipe, settings=settings)
