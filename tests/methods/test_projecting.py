"""What each projection or merging method promises of the weights."""

import copy
import logging

import pytest
import torch
from parts.nets import make_net, make_task
from torch import nn
from torch.testing import assert_close

from perdure.core.net import Net
from perdure.core.state import floats
from perdure.engine.fit import fit
from perdure.engine.step import step
from perdure.methods import registry
from perdure.methods.projection import became, imm
from perdure.nets import backbones
from perdure.parts.layers import projectable

QUICK = {"train.epochs": 4, "train.lr": 0.01}


class Lessons:
    """A method and its net, taught two classes at a time with the task id given."""

    def __init__(self, name, backbone=None, shape=(5,), **settings):
        self.method = registry.build(registry.resolve({"method": name} | QUICK | settings))
        backbone = backbone or make_net().backbone
        self.net, self.shape, self.tasks = (
            Net(backbone, self.method.head(backbone.width), precision="float32"),
            shape,
            [],
        )

    def teach(self, count=1, heads=True):
        """Returns the weights from before the last task, and after each of its stages of training."""
        for index in range(len(self.tasks), len(self.tasks) + count):
            torch.manual_seed(index)
            inputs = torch.randn(4, *self.shape) if len(self.shape) < 3 else torch.randint(256, (4, *self.shape))
            owners = torch.arange(2 * index + 2) // 2 if heads else None
            self.tasks.append(make_task([2 * index, 2 * index + 1] * 2, index, 2 * index, owners, inputs))
            self.stages = {"before": self.weights()}
            step(self.method, self.net, self.tasks[-1], self._train)
        return self.stages

    def weights(self):
        return {name: x.clone() for name, x in floats(self.net).items() if name != "temperature"}

    def _train(self, stage, net, task, seed):
        self.stages[f"start of {stage.name}"] = self.weights()
        fit(stage, net, task, seed)
        self.stages[stage.name] = self.weights()


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.into, self.qkv, self.norm = nn.Linear(5, 32), nn.Linear(32, 96), nn.LayerNorm(32)
        self.fused = nn.MultiheadAttention(32, 2, batch_first=True)

    def forward(self, x):
        x = self.norm(self.into(torch.stack([x, x.flip(1)], 1)))
        x = x + nn.functional.scaled_dot_product_attention(*self.qkv(x).chunk(3, -1))
        return self.fused(x, x, x)[0].mean(1)


def convnet():
    return make_net("convnet", kind="image", size=8).backbone


@pytest.mark.parametrize("name", ["gpm", "trgp"])
@pytest.mark.parametrize("kind", ["mlp", "convnet", "transformer"])
def test_with_every_old_direction_protected_old_scores_stay(name, kind):
    backbone = {"mlp": None, "convnet": convnet(), "transformer": backbones.create(Attention(), "vector", 5)[1]}[kind]
    shape = (3, 8, 8) if kind == "convnet" else (5,)
    lessons = Lessons(name, backbone, shape, **{"projection.threshold": 1, "train.weight_decay": 0.1})
    lessons.teach(2)
    before = [lessons.net.scores(task.train)[:, :4] for task in lessons.tasks]
    stages = lessons.teach()
    for index, scores in enumerate(before):
        own = slice(2 * index, 2 * index + 2)
        assert_close(lessons.net.scores(lessons.tasks[index].train)[:, own], scores[:, own], atol=0.02, rtol=0.01)
    moved = [
        key for key, x in stages["before"].items() if key.startswith("backbone") and not x.equal(stages["train"][key])
    ]
    assert moved
    assert {key.removesuffix(".weight") for key in moved} <= lessons.method.spaces.tensors().keys()


def test_a_shared_head_is_projected_too():
    lessons = Lessons("gpm", **{"projection.threshold": 1})
    lessons.teach(heads=False)
    before = lessons.net.scores(lessons.tasks[0].train)
    lessons.teach(heads=False)
    assert_close(lessons.net.scores(lessons.tasks[0].train), nn.functional.pad(before, (0, 2)), atol=1e-3, rtol=0)


def test_layers_that_cannot_be_projected_and_full_ones_are_named(caplog):
    caplog.set_level(logging.INFO, "perdure")
    lessons = Lessons("gpm", backbones.create(Attention(), "vector", 5)[1], **{"projection.threshold": 1})
    stages = lessons.teach(2)
    assert "fused.in_proj_weight" in caplog.text
    assert caplog.text.count("No direction is left free in 'module.into'") == 1
    assert torch.equal(stages["before"]["backbone.module.into.weight"], lessons.net.backbone.module.into.weight)
    assert lessons.method.inside.spaces[0].model_dump() == {"layer": "module.into", "size": 5, "free": 0}


def test_the_threshold_stops_growing_below_one():
    lessons = Lessons("gpm")
    thresholds = [lessons.method.thresholds(make_task([0], index), {"a": None})["a"] for index in (0, 1, 19)]
    assert thresholds == pytest.approx([0.97, 0.973, 0.999])


def test_sgp_has_gpms_basis_and_importances_that_never_fall():
    plain, scaled = Lessons("gpm"), Lessons("sgp")
    plain.teach(), scaled.teach()
    assert_close(scaled.method.spaces.tensors(), plain.method.spaces.tensors())
    before = scaled.method.importances.tensors()
    scaled.teach()
    for name, now in scaled.method.importances.tensors().items():
        assert 0 < before[name].min() < before[name][0] == 1 == now.max()
        assert (now[: len(before[name])] >= before[name]).all()


def test_trgp_scales_old_subspaces_as_its_formula_says_and_keeps_earlier_scales():
    lessons = Lessons("trgp", convnet(), (3, 8, 8), **{"trgp.least": 0, "trgp.regions": 1})
    lessons.teach(2)
    head, x = lessons.net.head, lessons.tasks[1].train.inputs
    kept, twin = head.finished["1"].clone(), copy.deepcopy(lessons.net.backbone)
    assert kept.any()
    assert torch.equal(head.read(twin, x, 0), twin(x))
    for name, [(basis, scale)] in head._regions(1).items():
        weight, union = twin.get_submodule(name).weight.data, lessons.method.spaces[f"backbone.{name}"]
        weight += (weight.flatten(1) @ basis @ scale @ basis.T).view_as(weight)
        assert_close(union @ union.T @ basis, basis)
    assert_close(head.read(lessons.net.backbone, x, 1), twin(x))
    lessons.teach()
    assert torch.equal(head.finished["1"], kept)


@pytest.mark.parametrize("name", ["gpcns", "adam-nscl", "owm"])
def test_steps_go_through_each_layers_projector_and_the_state_does_not_grow(name):
    lessons = Lessons(name)
    lessons.teach(2)
    assert lessons.method.spaces.tensors().keys() == projectable(lessons.net, lessons.tasks[0]).keys()
    spaces, stages = lessons.method.spaces.tensors(), lessons.teach()
    layer = list(spaces)[-1]
    moved, space = stages["train"][f"{layer}.weight"] - stages["before"][f"{layer}.weight"], spaces[layer]
    assert moved.any()
    if name == "adam-nscl":
        assert (moved - moved @ space @ space.T).norm() < 1e-3 * moved.norm()
    elif name == "gpcns":
        assert (moved @ space[:, 0]).norm() < 1e-3 * moved.norm()
    else:
        assert 0 <= torch.linalg.eigvalsh(space).min() < torch.linalg.eigvalsh(space).max() <= 1 + 1e-9
    assert all(x.numel() <= 256**2 for key, x in lessons.method.state_dict().items() if "anchor" not in key)


def test_adam_nscl_divides_its_steps_by_the_root_of_the_free_directions():
    moves = []
    for normalised in (True, False):
        lessons = Lessons("adam-nscl", **{"nscl.normalised": normalised})
        lessons.teach()
        layer, space = list(lessons.method.spaces.tensors().items())[-1]
        moves.append(lessons.method.projector(layer)(torch.ones(1, len(space))))
    assert_close(moves[0] * space.shape[1] ** 0.5, moves[1])


def with_fisher(monkeypatch, module, *levels):
    """Each Fisher pass in turn finds one value everywhere."""
    levels = iter(levels)

    def found(net, *_):
        level = next(levels)
        return {name: torch.full_like(x, level) for name, x in net.named_parameters()}

    monkeypatch.setattr(module, "fisher_by_name", found)


@pytest.mark.parametrize(
    ("levels", "share"),
    [((2, 2, 2, 2), 1 / 3), ((0, 1, 0, 5), 1), ((1, 1, 1, 0), 0), ((3, 99, 1, 12), 0.75), ((0, 0, 0, 0), 1 / 3)],
)
def test_the_coefficient_weighs_the_new_fisher_against_the_sum_of_the_merged_ones(monkeypatch, levels, share):
    with_fisher(monkeypatch, became, *levels, 1)
    lessons = Lessons("gpm+became", **{"became.count_head": False})
    stages = lessons.teach(3)
    assert lessons.method.inside.merge.coefficient == pytest.approx(share)
    assert_close(stages["start of plastic"], stages["train"], atol=0, rtol=0)
    assert_close(lessons.weights(), {k: x + share * (stages["plastic"][k] - x) for k, x in stages["train"].items()})


@pytest.mark.parametrize("rule", ["closed-form", "1/t", "coma", "cofima"])
@pytest.mark.parametrize("host", ["finetune", "gpm", "trgp", "adam-nscl", "er"])
def test_every_merge_lies_between_its_models_and_leaves_old_heads_alone(host, rule):
    lessons = Lessons(f"{host}+became", convnet(), (3, 8, 8), **{"became.rule": rule, "train.weight_decay": 0.1})
    stages = lessons.teach(2)
    stable, plastic = (stages[name] for name in (("before", "train") if host == "finetune" else ("train", "plastic")))
    for name, x in lessons.weights().items():
        if name.startswith("backbone"):
            assert ((x - stable[name]) * (x - plastic[name]) <= 0).all()
            assert not torch.equal(stable[name], plastic[name])
    assert torch.equal(lessons.net.head.weight[:2], stable["head.weight"][:2])
    assert lessons.net.head.weight[2:].any()
    assert 0 < lessons.method.inside.merge.coefficient < 1


def test_the_precision_never_falls():
    lessons = Lessons("gpm+became")
    lessons.teach()
    before = lessons.method.wrappers["became"].precision.tensors()
    lessons.teach()
    for name, weight in lessons.net.named_parameters():
        now = lessons.method.wrappers["became"].precision[name]
        assert now.shape == weight.shape
        assert (now[: len(before[name])] >= before[name]).all() and (now >= 0).all()


@pytest.mark.parametrize("fault", [0.0, torch.nan, torch.inf])
@pytest.mark.parametrize("recipe", ["gpm+became", "mode-imm", "adam-nscl", "cofima"])
def test_a_zero_or_non_finite_fisher_never_reaches_the_weights(monkeypatch, recipe, fault):
    def faulty(net, *_):
        return torch.full((sum(x.numel() for x in net.parameters()),), fault)

    monkeypatch.setattr("perdure.parts.fisher.fisher", faulty)
    name, settings = ("gpm+became", {"became.rule": recipe}) if recipe == "cofima" else (recipe, {})
    lessons = Lessons(name, convnet(), (3, 8, 8), **settings)
    lessons.teach(3)
    assert all(x.isfinite().all() for x in lessons.weights().values())
    if recipe == "gpm+became":
        assert (lessons.method.inside.merge.rule, lessons.method.inside.merge.coefficient) == ("1/t", 1 / 3)


def test_connector_trains_both_models_from_the_previous_one():
    lessons = Lessons("connector", convnet(), (3, 8, 8))
    stages = lessons.teach(3)
    assert_close(stages["start of unprojected"], stages["start of train"], atol=0, rtol=0)
    assert_close(lessons.weights(), {k: (2 * x + stages["unprojected"][k]) / 3 for k, x in stages["train"].items()})


@pytest.mark.parametrize(
    ("name", "settings", "shares"),
    [("mean-imm", {}, (1, 1, 1)), ("mean-imm", {"imm.newest": 0.5}, (1, 1, 2)), ("mode-imm", {}, (1, 2, 5))],
)
def test_imm_averages_models_that_were_trained_from_unmerged_ones(monkeypatch, name, settings, shares):
    with_fisher(monkeypatch, imm, *shares)
    lessons = Lessons(name, **settings)
    stages = [lessons.teach() for _ in range(3)]
    for key, x in lessons.weights().items():
        if key.startswith("backbone"):
            assert torch.equal(stages[2]["start of train"][key], stages[1]["train"][key])
            assert_close(x, sum(c * each["train"][key] for c, each in zip(shares, stages, strict=True)) / sum(shares))
