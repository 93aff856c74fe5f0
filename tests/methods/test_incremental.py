"""PODNet, AFC, FOSTER and IL2A against their papers' formulas, written out."""

import copy
import math
from types import SimpleNamespace

import pytest
import torch
from api.journeys import run, table
from methods.lessons import begin, flat, follow, lesson
from torch.nn import functional as F

from perdure.methods.incremental.foster import class_weights
from perdure.methods.incremental.proxies import ProxyLoss, ProxySpec
from perdure.nets.heads import Proxies

HOSTS = ["podnet", "afc", "foster", "il2a"]


def second_task(name, until="train", labels=None, **settings):
    """The method, the previous net, the stage's first step from weights that have moved, and that step's loss."""
    method, net = begin(name, **{"train.batch_size": 64} | settings)
    follow(method, net, lesson(0))
    old, task = copy.deepcopy(net).eval(), lesson(1, labels)
    stage = follow(method, net, task, until)
    for weight in net.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    step = next(stage.steps(net.eval(), task))
    torch.manual_seed(5)
    return method, old, step, step.forward()


def assert_same_slope(net, loss, expected):
    trained = [weight for weight in net.parameters() if weight.numel()]
    ours, theirs = (torch.autograd.grad(each, trained, materialize_grads=True) for each in (loss, expected))
    torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=2e-3)


def maps(net, images):
    x, found = net.backbone.normalise(images), []
    for layer in net.backbone.layers:
        found.append(x := layer(x))
    return [found[place] for place in (1, 5, 7)]


def proxy_loss(scores, labels):
    z = scores - scores.amax(1, keepdim=True)
    own = F.one_hot(labels, z.shape[1]).bool()
    return (-z[own] + (1 + (z.exp() * ~own).sum(1)).log()).mean()


def losses(scores, labels, **spec):
    net = SimpleNamespace(head=SimpleNamespace(trained=Proxies(1, 1, 1.0, False)))
    step = SimpleNamespace(net=net, contest=scores, labels=labels, shares=torch.ones(len(labels)))
    ProxyLoss(ProxySpec(**spec)).loss(step, None)
    return step.losses


def test_the_proxy_loss_has_the_published_values_and_stays_near_cross_entropy():
    scores = torch.tensor([[-0.5, -1, -2]] * 3)
    assert losses(scores, torch.arange(3)).tolist() == pytest.approx([0.6041, 1.2989, 2.4580], abs=1e-4)
    hinge = [0.5 + 0.6 + math.log(math.exp(-1) + math.exp(-2)), 1 + 0.6 + math.log(math.exp(-0.5) + math.exp(-2))]
    assert losses(scores[:2], torch.arange(2), margin=0.6).tolist() == pytest.approx(hinge)
    scores, labels = torch.randn(200, 5, generator=torch.Generator().manual_seed(0)), torch.arange(200) % 5
    excess = losses(scores, labels) - F.cross_entropy(scores, labels, reduction="none")
    assert excess[scores.argmax(1) == labels].abs().max() < 1e-6
    assert -1e-6 < excess.min() < excess.max() < math.log(2)


def test_a_class_scores_the_soft_maximum_of_minus_the_squared_distances():
    head, features = Proxies(6, 4, 3.0, True), torch.randn(5, 6)
    head.grow(7)
    head.scale.data.fill_(2)
    near = -((3 * F.normalize(features)[:, None, None] - 3 * F.normalize(head.weight, dim=2)) ** 2).sum(3)
    torch.testing.assert_close(head(features), 2 * (near.softmax(2) * near).sum(2), atol=1e-4, rtol=1e-4)


def test_podnet():
    def pooled(x):
        return F.normalize(torch.cat([x.square().sum(2).flatten(1), x.square().sum(3).flatten(1)], 1))

    _, old, step, loss = second_task("podnet")
    net, images = step.net, step.inputs
    spatial = sum(
        (pooled(a) - pooled(b)).norm(dim=1).mean() for a, b in zip(*(maps(x, images) for x in (net, old)), strict=True)
    )
    turn = (1 - F.cosine_similarity(net.features(images), old.features(images))).mean()
    assert len(images) == 16
    assert_same_slope(net, loss, proxy_loss(net(images), step.labels) + math.sqrt(4 / 2) * (3 * spatial / 3 + turn))


def test_afc():
    def scaled(x):
        lengths = x.norm(dim=2, keepdim=True)
        return x / lengths.maximum(0.1 * lengths.mean(1, keepdim=True).detach())

    method, old, step, loss = second_task("afc")
    net, images, term = step.net, step.inputs, 0
    for name, *pair in zip(("layers.1", "layers.5", "layers.7"), maps(net, images), maps(old, images), strict=True):
        ours, theirs = (scaled(x.square().flatten(2)) for x in pair)
        term += (method.importances[name] * (ours - theirs).norm(dim=2)).mean() / 3
    assert_same_slope(net, loss, proxy_loss(net(images), step.labels) + 4 * math.sqrt(4 / 2) * term)


def test_afc_weighs_channels_by_their_squared_gradients_and_disturbs_nothing():
    method, net = begin("afc")
    stage, task = follow(method, net, lesson(0), until="importances"), lesson(0)
    before = copy.deepcopy(net.state_dict())
    stage.action(net, task)
    torch.testing.assert_close(net.state_dict(), before, atol=0, rtol=0)
    last = maps(net, task.train.inputs)[-1]
    (slope,) = torch.autograd.grad(proxy_loss(net.head(last.mean((2, 3))), task.train.labels), last)
    sums = slope.square().sum((0, 2, 3))
    torch.testing.assert_close(method.importances["layers.7"], sums / sums.mean(), atol=1e-4, rtol=1e-3)
    net.head.trained.scale.data.zero_()
    stage.action(net, task)
    assert all(x.eq(1).all() for x in method.importances.tensors().values())


@pytest.mark.parametrize("backbone", ["convnet-slim", "grey-mlp"])
@pytest.mark.parametrize("name", ["podnet", "afc", "il2a"])
def test_distillation_is_zero_with_finite_slopes_where_the_nets_agree(name, backbone):
    method, net = begin(name, backbone, **({"semantic": 0} if name == "il2a" else {}))
    follow(method, net, lesson(0))
    stage = follow(method, net, lesson(1), until="train")
    step = next(stage.steps(net.eval(), lesson(1)))
    (loss := step.forward()).backward()
    assert loss.item() == pytest.approx((step.losses @ step.shares).item(), abs=1e-3)
    assert all(weight.grad.isfinite().all() for weight in net.backbone.parameters())


@pytest.mark.parametrize("statistics", ["frozen", "moving"])
def test_old_proxies_stay_until_the_fine_tune_which_trains_proxies_alone(statistics):
    method, net = begin("podnet", weight_decay=0.1, tune_statistics=statistics, tune_epochs=3)
    before = follow(method, net, lesson(0))["train"]
    trail, name = follow(method, net, lesson(1)), "head.trained.weight"
    assert torch.equal(trail["train"][name][:2], before[name])
    assert [key for key, x in trail["tune"].items() if not torch.equal(x, trail["train"][key])] == [name]
    assert not torch.equal(trail["tune"][name][:2], before[name])
    assert net.backbone.layers[0][1].num_batches_tracked == 4 + 4 * 2 + (3 * 2 if statistics == "moving" else 0)


def test_new_proxies_are_centres_of_the_class_and_repeat_where_it_is_small():
    method, net = begin("podnet", **{"proxy.count": 3})
    follow(method, net, lesson(0))
    follow(method, net, task := lesson(1, [2] * 2 + [3] * 12), until="train")
    weight, unit = net.head.trained.weight.detach(), F.normalize(net.all_features(task.train))
    centres = weight[2:] / weight[:2].norm(dim=2).mean()
    assert torch.cdist(centres[0], unit[:2]).min(1).values.max() < 1e-3
    nearest = torch.cdist(unit[2:], centres[1]).argmin(1)
    torch.testing.assert_close(centres[1], torch.stack([unit[2:][nearest == k].mean(0) for k in range(3)]))


def test_fosters_class_weights_have_the_published_values():
    weights = class_weights(torch.tensor([20] * 50 + [500] * 10), 0.94)
    assert weights[[0, -1]].tolist() == pytest.approx([1.0508, 0.7460], abs=1e-4)


def test_fosters_boosting():
    _, old, step, loss = second_task("foster", "boost", labels=[2, 3, 3, 3, 3, 3])
    net, images, labels = step.net, step.inputs, step.labels
    scores = net.head.trained.spare(torch.cat([old.features(images), net.features(images)], 1))
    kept = -((old(images) / 2).softmax(1) * (scores[:, :2] / 2).log_softmax(1)).sum(1).mean()
    adjusted = scores / class_weights(torch.tensor([4, 4, 1, 5]), 0.95)
    assert_same_slope(net, loss, F.cross_entropy(adjusted, labels) + F.cross_entropy(net(images), labels) + kept)


def test_fosters_compression():
    method, old, step, loss = second_task("foster", "compress", labels=[2, 3, 3, 3, 3, 3])
    boosted, images = method.other.twin(step.net), step.inputs
    scores = boosted.head.trained.spare(torch.cat([old.features(images), boosted.features(images)], 1))
    targets = F.normalize((scores / 2).softmax(1) * class_weights(torch.tensor([4, 4, 1, 5]), 0.97), p=1).detach()
    assert_same_slope(step.net, loss, F.cross_entropy(step.net(images) / 2, targets))


def test_foster_boosts_from_the_old_answers_and_its_student_starts_where_the_task_did():
    method, net = begin("foster+bound")
    previous = [follow(method, net, lesson(index)) for index in range(2)][-1]["merge into the base"]
    trail = follow(method, net, lesson(2))
    joint = trail["add a backbone"]["head.trained.spare.weight"]
    assert torch.equal(joint, F.pad(previous["head.trained.weight"], (0, 128, 0, 2)))
    assert torch.equal(flat(trail["start the student"], ""), flat(trail["start from the base"], ""))
    assert not len(method.other.packed) + len(method.teacher.packed) + len(net.head.trained.spare.weight)


def test_il2a():
    method, old, step, loss = second_task("il2a", labels=[2, 3, 4] * 3)
    net, images, head = step.net, step.inputs, step.net.head.trained
    torch.manual_seed(5)
    drawn, semantic = torch.randint(2, (64,)), []
    for y in drawn:
        apart = head.weight - head.weight[y]
        semantic.append(head(method.means[y]) + 2.5 / 2 * (apart @ method.covariances[y] @ apart.T).diagonal())
    features = net.features(images)
    labels = torch.cat([step.labels[:9], 5 + step.parts[0].pairs])
    expected = F.cross_entropy(torch.cat([head(features), head.spare(features)], 1) / 0.1, labels)
    expected += 10 * F.cross_entropy(torch.stack(semantic) / 0.1, drawn) + 10 * (features - old.features(images)).norm()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-4)
    assert_same_slope(net, loss / 100, expected / 100)
    own = old.all_features(lesson(0).train)[1::2]
    torch.testing.assert_close((method.means[1], method.covariances[1]), (own.mean(0), own.T.cov()))


def test_il2a_mixes_two_classes_nearly_evenly_and_gives_each_pair_its_own_row():
    method, net = begin("il2a", **{"train.batch_size": 64})
    task = lesson(0, [0, 1, 2, 3] * 8)
    task.train.inputs[:] = 0
    task.train.inputs.flatten(1)[torch.arange(32), task.train.labels] = 200
    stage = follow(method, net, task, until="train")
    shares = next(stage.steps(net, task)).inputs[32:].flatten(1)[:, :4] / 200
    low, high = shares.nonzero()[:, 1].view(-1, 2).T
    assert torch.equal(stage.parts[0].pairs, high * (high - 1) // 2 + low)
    assert 0.4 <= shares[shares > 0].min() < shares.max() <= 0.6
    assert len(net.head.trained.spare.weight) == len(stage.parts[0].pairs.unique()) == 6


@pytest.mark.parametrize("name", HOSTS)
def test_steps_of_one_class_with_one_exemplar_and_fewer_images_than_proxies_train(name):
    settings = {"predict": "means"} | ({} if name == "il2a" else {"memory.per_class": 1})
    method, net = begin(f"{name}+bound", **settings)
    for index, count in enumerate((3, 1, 2)):
        follow(method, net, task := lesson(index, [index] * count, known=index))
        assert net.head.means.shape == (index + 1, 128)
        assert net.scores(task.train).isfinite().all()
        if count == 1:
            assert net.scores(task.train)[0, index] == pytest.approx(10)


@pytest.mark.parametrize(
    ("name", "lack"), [("podnet", "no feature maps"), ("afc", "no feature maps"), ("il2a", "mixed")]
)
def test_what_a_backbone_lacks_is_said(tmp_path, name, lack):
    options = ("--new", "--recipe", name, "--backbone", "ngrams", "--set", "train.epochs=1", "--force")
    done = run("learn", tmp_path / "model", table(tmp_path / "a.csv", "ab"), *options)
    assert (done.status, lack in done.err) == (0, True)
