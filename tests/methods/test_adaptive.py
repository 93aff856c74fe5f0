"""auto and ranpac on a tiny ViT with random weights."""

import copy

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from api.journeys import pictures, snapshot
from experiments.sets import quick, write_fashion
from experiments.test_run import interrupted, state
from PIL import Image

import perdure
from perdure.core.net import Net
from perdure.core.task import Examples, Task
from perdure.datasets.catalogue import load
from perdure.engine.learner import Learner
from perdure.errors import PerdureError
from perdure.methods import registry
from perdure.methods.adaptive import auto
from perdure.methods.frozen import ridge
from perdure.methods.frozen.closed_form import ClosedForm
from perdure.nets.heads import RandomFeatures
from perdure.nets.transformer import BlockSpec
from perdure.nets.vision import Pixels, Vit, VitSpec
from perdure.parts.summaries import Summaries
from perdure.store.store import Store

SHAPE = {"img_size": 32, "patch_size": 4, "embed_dim": 32, "depth": 2, "num_heads": 2}


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    torch.manual_seed(0)
    model = timm.create_model("vit_small_patch14_dinov2", num_classes=0, init_values=1.0, **SHAPE)
    for name, weight in model.named_parameters():
        if "qkv.weight" in name or name in ("pos_embed", "cls_token"):
            torch.nn.init.normal_(weight, std=0.2)
    model.pretrained_cfg |= {"input_size": (3, 32, 32), "crop_pct": 1.0}
    timm.models._hub.save_for_hf(
        model, folder := tmp_path_factory.mktemp("vit"), model_args=SHAPE | {"init_values": 1.0}
    )
    return folder


def batch(names, each=24, seed=0):
    return [x for name in names for x in pictures(name, each, seed)], [name for name in names for _ in range(each)]


def create(model, backbone, data, recipe="auto", **settings):
    settings = {"features": 64, "precision": "float32"} | settings
    return perdure.learn(model, *data, new=True, recipe=recipe, backbone=backbone, settings=settings)


def opened(model, number=None):
    version = (store := Store(model)).version(number)
    learner = Learner.open(store, version, registry.resolve(version.recipe), None, torch.device("cpu"))
    learner.recall(store, version)
    return learner


def files(model):
    return [Store(model).version(number).files for number in Store(model).index.versions]


def random_vit(size=16):
    torch.manual_seed(0)
    block = BlockSpec(width=16, heads=2, hidden=32, eps=1e-6, norm_first=True, layer_scale=True)
    pixels = Pixels(size=size, resize=size)
    vit = Vit(VitSpec(pixels=pixels, block=block, depth=2, patch=4, prefix=2, norm_in=False, patch_mean=True))
    for weight in vit.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    return vit


@pytest.mark.parametrize("hooked", [False, True])
@pytest.mark.parametrize(("focus", "powers"), [(0, (0, 0)), (0.3, (0, 0.6)), (0.7, (0.4, 1)), (1, (1, 1))])
def test_a_focus_multiplies_each_patchs_attention_and_its_share_of_the_mean_by_a_bell(hooked, focus, powers):
    vit, tokens = random_vit(), torch.randn(3, 18, 16)
    vit.focus.fill_(focus)
    block, places = vit.blocks[-1], torch.cartesian_prod(*[torch.tensor([-3, -1, 1, 3]) / 8] * 2)
    sought, bell = ((-power * places.square().sum(1) / (2 * 0.2**2)).exp() for power in powers)
    query, key, value = block.qkv(block.norm1(tokens)).unflatten(2, (3, 2, 8)).permute(2, 0, 3, 1, 4)
    shares = (query[:, :, :1] @ key.mT / 8**0.5).exp() * torch.cat([torch.ones(2), sought / sought.mean()])
    mixed = (shares / shares.sum(-1, keepdim=True) @ value).flatten(1)
    first = vit.norm(block.feed_forward(tokens[:, 0] + block.scale1 * block.proj(mixed)))
    expected = torch.cat([first, (vit.norm(tokens)[:, 2:] * bell[:, None]).sum(1) / bell.sum()], 1)
    if hooked:
        block.qkv.register_forward_pre_hook(lambda *_: None)
    torch.testing.assert_close(vit(tokens), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("focus", [0.5, 1])
def test_the_summary_of_one_small_image_has_that_images_features_whatever_the_block_becomes(focus):
    vit, tokens, summaries = random_vit(), torch.randn(3, 18, 16), Summaries()
    summaries.add(vit, Examples(tokens, torch.tensor([2, 0, 1])), 3)
    vit.focus.fill_(focus)
    torch.nn.init.normal_(vit.blocks[-1].qkv.weight, std=0.3)
    torch.testing.assert_close(summaries.features(vit), vit(tokens[[1, 2, 0]]), atol=5e-3, rtol=0)


def test_a_class_that_returns_weighs_its_batches_by_their_sizes():
    vit, tokens, summaries = random_vit(), torch.randn(4, 18, 16), Summaries()
    for rows in (slice(3), slice(3, 4)):
        summaries.add(vit, Examples(tokens[rows], torch.zeros(4, dtype=torch.long)[rows]), 1)
    # The patches' mean is linear, so clustering leaves it exact.
    torch.testing.assert_close(summaries.features(vit)[0, 16:], vit(tokens)[:, 16:].mean(0), atol=2e-3, rtol=0)
    torch.testing.assert_close(summaries.prefixes[0], tokens[:, :2].mean(0))


def test_a_summary_follows_the_mean_of_images_that_vary_widely():
    vit, summaries = random_vit(), Summaries()
    tokens = torch.randn(1, 18, 16).repeat(64, 1, 1)
    tokens[:, 0] = tokens[:, 0] + 3 * torch.randn(64, 16)
    vit.blocks[-1].qkv.weight.data[:16] = 0  # so that every image attends alike
    vit.blocks[-1].scale1.data.mul_(0.1)
    summaries.add(vit, Examples(tokens, torch.zeros(64, dtype=torch.long)), 1)
    bare = copy.deepcopy(summaries)
    bare.deviations.zero_()

    def readings():
        return torch.cat([vit(tokens).mean(0, keepdim=True), summaries.features(vit), bare.features(vit)]).detach()

    before = readings()
    vit.norm.weight.data[:] *= 2
    true, followed, overshot = (readings() - before)[:, :16]
    assert followed.dist(true) < 0.25 * overshot.dist(true)


@pytest.mark.parametrize(("each", "factor"), [(5, 1), (32, 1), (320, 0.1)])
def test_many_examples_of_a_class_lower_the_rate(each, factor):
    method = registry.build(registry.resolve({"method": "auto"}))
    examples = Examples(torch.zeros(3 * each, 1), torch.arange(3).repeat(each))
    stage = method.adaptation(Net(random_vit(), method.head(32)), Task(0, ("a", "b", "c"), examples, examples))
    assert stage.train.lr == pytest.approx(3e-4 * factor)


def test_the_expected_random_features_are_the_mean_of_sampled_ones():
    torch.manual_seed(0)
    head, means, mixing = RandomFeatures(64, 100), torch.randn(2, 64), torch.randn(64, 64) / 8
    sampled = torch.stack([head.expand(mean + torch.randn(20_000, 64) @ mixing).mean(0) for mean in means])
    assert head.expected(means, mixing.T @ mixing).dist(sampled) < 0.02 * sampled.norm()
    assert head.expand(means).dist(sampled) > 0.2 * sampled.norm()


def test_old_means_follow_the_backbone(tmp_path, backbone):
    old = batch("abc")
    create(tmp_path / "m", backbone, old, lr=3e-3)
    assert perdure.learn(tmp_path / "m", *batch("def")).accepted
    means, truths = [], []
    for learner in (opened(tmp_path / "m", 1), opened(tmp_path / "m", 2)):
        images = learner.net.backbone.collate([np.asarray(image) for image in old[0]])
        truths.append(learner.net.encoder()(images).unflatten(0, (3, -1)).mean(1))
        means.append(learner.method.estimators.lda.means[:3])
    drift = truths[1] - truths[0]
    assert drift.norm() > 0.05
    assert (means[1] - means[0] - drift).norm() < 0.2 * drift.norm()


def test_only_the_last_block_moves_and_each_image_passes_the_others_once(tmp_path, backbone, monkeypatch):
    create(model := tmp_path / "m", backbone, batch("abc"))
    passed, tokens = [], Vit.tokens
    monkeypatch.setattr(
        Vit, "tokens", lambda vit, images, start: passed.append(len(images)) or tokens(vit, images, start)
    )
    result = perdure.learn(model, *batch("de"))
    assert sum(passed) == 48
    assert "40% of the last block's training" in result.choices[-1]
    first, second = files(model)
    assert first.backbone == second.backbone and first.top != second.top
    stored = safetensors.torch.load(Store(model).read(second.top))
    assert {name.partition(".")[0] for name in stored} == {"focus", "norm", "blocks"}
    assert not any(name.startswith("blocks.0") for name in stored)
    passed.clear()
    test = batch("abcde", 10, seed=1)
    score = perdure.evaluate(model, *test)
    assert score.accuracy > 0.9 and score.compared_with == 1 and sum(passed) == 50
    assert score.accuracy == np.mean(
        [x.label == y for x, y in zip(perdure.predict(model, test[0]), test[1], strict=True)]
    )


def test_training_that_harms_the_held_out_examples_is_undone(tmp_path, backbone):
    create(model := tmp_path / "m", backbone, batch("abc", 45), focus=1)
    result = perdure.learn(model, *batch("def", 45), settings={"lr": 30})
    assert result.accepted and result.choices[-1].startswith("none of the last block's training")
    assert len({each.top for each in files(model)}) == 1


def marked(centred):
    """Classes that differ only in the middle of their images, or only around it."""
    chance, labels = np.random.default_rng(0), np.arange(8).repeat(60)
    marks = chance.integers(90, 170, (8, 1, 1, 3))[labels] + chance.integers(-3, 3, (480, 1, 1, 3))
    stripe, noise = abs(np.arange(32) - 15.5) < 8, chance.integers(256, size=(480, 1, 1, 3))
    images = np.where((stripe[:, None] & stripe)[..., None] == centred, marks, noise).astype(np.uint8)
    return [*map(Image.fromarray, images)], labels


@pytest.mark.parametrize("centred", [True, False])
def test_the_focus_goes_where_the_classes_differ(tmp_path, backbone, centred):
    create(tmp_path / "m", backbone, marked(centred))
    assert opened(tmp_path / "m").net.backbone.focus == centred


@pytest.mark.parametrize("centred", [True, False])
def test_the_reserve_has_a_full_focus_only_if_that_did_better(tmp_path, backbone, monkeypatch, centred):
    monkeypatch.setattr(auto, "RELUCTANT", float("inf"))
    monkeypatch.setattr(auto, "EASY", float("inf"))
    create(tmp_path / "m", backbone, marked(centred))
    learner = opened(tmp_path / "m")
    assert (learner.net.backbone.focus, learner.method.reserve.block["focus"]) == (1, 1 if centred else 0.5)


@pytest.mark.parametrize("plain", [True, False])
def test_images_with_plain_corners_start_without_a_focus(tmp_path, backbone, plain):
    """Too few are held out to object."""
    inputs, labels = batch("ab", 12)
    images, chance = np.stack([np.asarray(x.resize((32, 32))) for x in inputs]), np.random.default_rng(0)
    scene = np.zeros_like(images) if plain else chance.integers(256, size=(24, 1, 1, 3)) + 0 * images
    scene[:, 8:24, 8:24] = images[:, 8:24, 8:24]
    create(tmp_path / "m", backbone, ([*map(Image.fromarray, scene.astype(np.uint8))], labels))
    learner = opened(tmp_path / "m")
    assert learner.net.backbone.focus == learner.method.reserve.block["focus"] == (not plain)


@pytest.fixture
def narrow(monkeypatch):
    monkeypatch.setattr(ridge, "USUAL", 48)
    monkeypatch.setattr(ridge, "WIDE", 80)


def width(model):
    return len(opened(model).net.head.options["ridge"].projection)


@pytest.mark.usefixtures("narrow")
@pytest.mark.parametrize(("each", "features", "expected"), [(24, None, 48), (45, None, 80), (45, 48, 48)])
def test_a_large_first_batch_gets_more_random_features(tmp_path, backbone, each, features, expected):
    create(tmp_path / "m", backbone, batch("ab", each), features=features)
    perdure.learn(tmp_path / "m", *batch("cd", 45))
    assert width(tmp_path / "m") == expected


@pytest.mark.usefixtures("narrow")
@pytest.mark.parametrize(("recipe", "order"), [("ridge", 1), ("ridge", -1), ("auto", 1), ("auto", -1)])
def test_a_wide_model_merges_with_a_narrow_one_as_if_it_were_narrow(tmp_path, backbone, recipe, order):
    for name, features in (("unset", None), ("set", 48)):
        models = [tmp_path / f"{name}-{size}" for size in ("large", "small")]
        for model, data in zip(models, (batch("ab", 45), batch("cd")), strict=True):
            create(model, backbone, data, recipe, features=features, focus=0)
        perdure.merge(tmp_path / name, *models[::order])
    assert (width(tmp_path / "unset-large"), width(tmp_path / "unset")) == (80, 48)
    torch.testing.assert_close(*(statistics(tmp_path / name) for name in ("unset", "set")), atol=1e-4, rtol=1e-4)


def statistics(model, reserve=False):
    method = opened(model).method
    state = (method.reserve if reserve else method).estimators.state_dict()
    return {name: x for name, x in state.items() if not name.endswith("found")}


@pytest.fixture
def ruinous(monkeypatch):
    """Training leaves a block that gives every image the same features, and the first update keeps it."""
    monkeypatch.setattr(auto, "RELUCTANT", float("inf"))
    blind = {"norm.weight": torch.zeros(32), "norm.bias": torch.ones(32)}
    monkeypatch.setattr(auto, "between", lambda stable, plastic, share: plastic | blind)


@pytest.mark.usefixtures("ruinous")
def test_a_block_that_does_worse_than_the_pretrained_one_waits_in_reserve(tmp_path, backbone):
    batches = [batch("abcdef", 45), batch("gh", 45)]
    for model, adapts in ((tmp_path / "auto", True), (tmp_path / "frozen", False)):
        results = [
            create(model, backbone, batches[0], adapts=adapts, focus=1),
            perdure.learn(model, *batches[1]),
        ]
        assert not adapts or all(x.choices[-1].startswith("the pretrained last block") for x in results)
    test = batch("abcdefgh", 5, seed=2)[0]
    ours, frozen = (perdure.predict(tmp_path / name, test) for name in ("auto", "frozen"))
    assert [x.label for x in ours] == [x.label for x in frozen]
    assert [x.confidence for x in ours] == pytest.approx([x.confidence for x in frozen], abs=0.02)
    reserve = opened(tmp_path / "auto").method.reserve
    assert reserve.adapted and reserve.estimators["lda"].counts.tolist() == [30] * 8
    assert not torch.equal(reserve.block["norm.weight"], opened(tmp_path / "auto").net.backbone.norm.weight)

    create(tmp_path / "other", backbone, batch("ijk", 45), focus=1)
    perdure.merge(tmp_path / "both", tmp_path / "auto", tmp_path / "other")
    reserve = opened(tmp_path / "both").method.reserve
    assert not reserve.adapted
    torch.testing.assert_close(
        reserve.estimators["lda"].means[:8], statistics(tmp_path / "frozen")["lda.means"], atol=2e-3, rtol=0
    )


@pytest.mark.usefixtures("ruinous")
@pytest.mark.parametrize(("easy", "served"), [(0.2, "the pretrained last block"), (100, "100% of the last block")])
def test_easy_held_out_examples_cannot_bring_the_pretrained_block_back(tmp_path, backbone, monkeypatch, easy, served):
    monkeypatch.setattr(auto, "EASY", easy)
    settings = {"features": 64, "precision": "float32"}
    result = perdure.learn(tmp_path / "m", *batch("abcdef"), new=True, backbone=backbone, settings=settings, force=True)
    assert result.choices[-1].startswith(served)


def test_a_comparison_that_the_adapted_block_wins_leaves_it_as_it_was(tmp_path, backbone, monkeypatch):
    solve = ClosedForm.solve

    def handicapped(method, net, task):
        solve(method, net, task)
        method.brier += float(method.reserve.adapted)

    monkeypatch.setattr(ClosedForm, "solve", handicapped)
    for name, easy in (("compared", 0), ("spared", 100)):
        monkeypatch.setattr(auto, "EASY", easy)
        create(tmp_path / name, backbone, batch("abc", 45), focus=1)
        result = perdure.learn(tmp_path / name, *batch("def", 45))
        assert result.choices[-1].startswith("the adapted last block") == (not easy)
    compared, spared = (opened(tmp_path / name).net.state_dict() for name in ("compared", "spared"))
    torch.testing.assert_close(compared, spared)


def test_the_reserve_is_a_frozen_models_statistics_through_returning_classes_and_edits(tmp_path, backbone):
    for model, adapts in ((tmp_path / "auto", True), (tmp_path / "frozen", False)):
        create(model, backbone, batch("abc", 60), adapts=adapts, focus=1)
        perdure.learn(model, *batch("ad", 30, seed=2))
        perdure.merge_classes(model, "b", "d")
        perdure.drop_classes(model, ["c"])
    ours = statistics(tmp_path / "auto", reserve=not opened(tmp_path / "auto").method.reserve.adapted)
    for name, expected in statistics(tmp_path / "frozen").items():
        assert (ours[name] - expected).norm() <= 5e-3 * expected.norm(), name


def test_it_takes_the_streams_that_people_have(tmp_path, backbone):
    model, (inputs, labels) = tmp_path / "m", batch("fg", 30)
    labels[0], labels[-1] = labels[-1], labels[0]
    lopsided = [a + b for a, b in zip(batch("h", 150), batch("i", 5), strict=True)]
    results = [create(model, backbone, batch("a"))]
    for data in (batch("b"), batch("c"), batch("de", 5), (inputs, labels), lopsided, batch("a", seed=2)):
        results.append(perdure.learn(model, *data))
    assert all(result.changed and result.accepted for result in results)
    assert results[0].choices[-1] == "no adaptation, since there is one class"
    assert min(x.accuracy for x in perdure.evaluate(model, *batch("abcdefghi", 10, seed=1)).per_class.values()) >= 0.7


@pytest.mark.parametrize(("recipe", "keep"), [("auto", "features"), ("auto", "nothing"), ("ranpac", "inputs")])
def test_some_models_adapt_to_their_first_batch_alone(tmp_path, backbone, recipe, keep):
    create(model := tmp_path / "m", backbone, batch("abc"), recipe, keep=keep)
    assert perdure.learn(model, *batch("de")).accepted
    create(tmp_path / "other", backbone, batch("fg"), recipe, keep=keep)
    assert files(model)[0].top == files(model)[1].top != files(tmp_path / "other")[0].top
    assert not len(getattr(opened(model).method, "summaries", ()))
    assert perdure.evaluate(model, *batch("abcde", 10, seed=1)).accuracy > 0.9
    with pytest.raises(PerdureError, match="their last blocks"):
        perdure.merge(tmp_path / "both", model, tmp_path / "other")


def test_without_adaptation_the_backbone_is_the_checkpoints(tmp_path, backbone):
    create(tmp_path / "auto", backbone, batch("abc"), adapts=False)
    create(tmp_path / "ridge", backbone, batch("abc"), "ridge")
    assert files(tmp_path / "auto")[0].backbone == files(tmp_path / "ridge")[0].backbone


def test_adapted_models_merge_and_are_edited_and_go_on_learning(tmp_path, backbone):
    create(tmp_path / "one", backbone, batch("abc"), lr=3e-3)
    create(tmp_path / "two", backbone, batch("cde", seed=2), lr=3e-3)
    perdure.merge(model := tmp_path / "both", tmp_path / "one", tmp_path / "two")
    score = perdure.evaluate(model, *batch("abcde", 20, seed=1))
    assert score.accuracy > 0.9 and score.false_alarms < 0.2
    assert opened(model).method.summaries.counts.tolist() == [16, 16, 32, 16, 16]
    perdure.drop_classes(model, ["a"])
    perdure.merge_classes(model, "d", "e")
    assert opened(model).method.summaries.counts.tolist() == [16, 32, 32]
    assert perdure.learn(model, *batch("af", seed=3)).accepted
    assert perdure.evaluate(model, *batch("abcef", 20, seed=1)).accuracy > 0.9


def test_summaries_are_private_and_go_with_the_probe(tmp_path, backbone):
    create(model := tmp_path / "m", backbone, batch("abc"))
    assert files(model)[0].method.startswith("probe/")
    perdure.prune(model, probe=True)
    assert not list(model.glob("probe/*")) and not len(opened(model).method.summaries)
    assert not opened(model).method.reserve
    for names in ("de", "fg"):
        assert "summaries were pruned" in perdure.learn(model, *batch(names)).choices[-1]
    assert perdure.evaluate(model, *batch("abcdefg", 10, seed=1)).accuracy > 0.9
    create(tmp_path / "other", backbone, batch("hi"))
    with pytest.raises(PerdureError, match="its probe was pruned"):
        perdure.merge(tmp_path / "both", model, tmp_path / "other")


def test_a_retry_gives_the_same_model(tmp_path, backbone):
    for name in ("one", "two"):
        create(tmp_path / name, backbone, batch("ab"))
        perdure.learn(tmp_path / name, *batch("c"))
    assert files(tmp_path / "one") == files(tmp_path / "two")
    before = snapshot(tmp_path / "one")
    assert not perdure.learn(tmp_path / "one", *batch("c")).changed and snapshot(tmp_path / "one") == before


def test_any_trained_recipe_can_keep_to_the_last_block(tmp_path, backbone):
    settings = {"last_blocks": 1, "epochs": 1, "focus": 1}
    perdure.learn(
        tmp_path / "m", *batch("ab"), new=True, recipe="finetune", backbone=backbone, settings=settings, force=True
    )
    create(tmp_path / "frozen", backbone, batch("ab"), "ridge", focus=1)
    trained, frozen = (opened(tmp_path / name).net.backbone.state_dict() for name in ("m", "frozen"))
    moved = {name for name in frozen if not torch.equal(trained[name], frozen[name])}
    assert "blocks.1.qkv.weight" in moved and all(name.startswith(("blocks.1.", "norm.")) for name in moved)


@pytest.mark.parametrize("setting", ["focus", "train.last_blocks"])
def test_settings_for_a_vit_are_refused_on_another_backbone(tmp_path, setting):
    with pytest.raises(PerdureError, match=f"{setting} needs a plain ViT"):
        perdure.learn(tmp_path / "m", *batch("ab"), new=True, recipe="er", backbone="small-cnn", settings={setting: 1})


@pytest.mark.parametrize("recipe", ["auto", "ranpac"])
def test_a_run_stopped_after_every_epoch_equals_an_unbroken_one(tmp_path, backbone, monkeypatch, recipe):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    data, settings = write_fashion(tmp_path), {"backbone": str(backbone), "image_size": 32, "epochs": 2}
    whole = quick(recipe, tmp_path / "whole", data, settings=settings)
    resumed, _ = interrupted(monkeypatch, lambda: quick(recipe, tmp_path / "broken", data, settings=settings))
    assert resumed.matrix == whole.matrix
    assert state(tmp_path / "broken/model") == state(tmp_path / "whole/model")
    assert files(tmp_path / "broken/model")[0].top == files(tmp_path / "whole/model")[0].top
    test = load("fashion-mnist", data)
    served = perdure.evaluate(
        tmp_path / "whole", list(test.test.images[..., 0]), np.array(test.classes)[test.test.labels]
    )
    assert served.accuracy == pytest.approx(whole.final_accuracy)
