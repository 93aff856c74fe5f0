import re

import numpy as np
import pytest
import torch
from api.journeys import folder, state
from experiments.sets import quick
from experiments.test_run import interrupted
from parts.nets import make_net, make_task

import perdure
from perdure.core.stage import Fit
from perdure.engine.fit import epochs
from perdure.experiments.experiment import resolve
from perdure.scenarios.spec import parse
from perdure.settings.spec import TrainSpec

PLATEAU = {"schedule": "plateau", "patience": 2, "plateaus": 2, "drop": 0.5, "epochs": 50}


@pytest.mark.parametrize("keep_best", [True, False])
def test_the_plateau_schedule_halves_stops_and_returns_to_its_best_epoch(monkeypatch, keep_best):
    net, task, losses = make_net(), make_task([0, 1, 2, 3]), iter([5, 4, 4, 6, 3, 3, 7])
    object.__setattr__(task, "validation", task.train)
    monkeypatch.setattr(net, "loss", lambda *_: next(losses))
    train, seen = TrainSpec(optimiser="sgd", momentum=0, lr=0.1, **PLATEAU), [net.head.bias.detach().clone()]
    rates = []
    for _ in epochs(Fit("train", "learn", train, keep_best=keep_best), net, task, 0):
        seen.append(net.head.bias.detach().clone())
        rates.append(float((seen[-1] - seen[-2]).norm() / net.head.bias.grad.norm()))
    assert rates == pytest.approx([0.1] * 4 + [0.05] * 3, rel=0.01)
    assert torch.equal(net.head.bias, seen[5 if keep_best else 7])


@pytest.mark.parametrize("recipe", ["sgp+became", "trgp+became"])
def test_a_stopped_run_keeps_its_place_on_the_plateau(tmp_path, data, monkeypatch, recipe):
    settings = PLATEAU | {"epochs": 6, "patience": 1, "held_out": 3, "lr": 0.05}
    options = {"benchmark": "fashion-mnist-2", "settings": settings, "scenario": "task"}
    whole = quick(recipe, tmp_path / "whole", data, **options)
    resumed, _ = interrupted(monkeypatch, lambda: quick(recipe, tmp_path / "broken", data, **options))
    assert len(whole.epochs) < 18
    assert resumed.inside == whole.inside
    assert state(tmp_path / "broken/model") == state(tmp_path / "whole/model")


def test_the_report_shows_coefficients_lines_and_free_space(tmp_path, data):
    result = quick("gpm+became", tmp_path / "run", data, scenario="task")
    perdure.report(tmp_path / "run", tmp_path / "run.html")
    page, merges = (tmp_path / "run.html").read_text(), [each.merge for each in result.inside[1:]]
    assert re.findall(r'aria-label="Task \d: (\S+) chosen', page) == [f"{each.coefficient:.2f}" for each in merges]
    assert "The merge&#39;s coefficient" in page
    assert all(space.layer in page for space in result.inside[-1].spaces)
    assert all(len(each.line) == 11 and each.new_loss[-1] < each.new_loss[0] for each in merges)


def test_a_net_with_batch_statistics_is_scored_by_task_and_never_served(tmp_path, data):
    settings = {"backbone": "resnet18-reduced", "image_size": 9, "epochs": 6, "projection.threshold": 1}
    result = quick("gpm", tmp_path / "run", data, "fashion-mnist-2", settings, scenario="task")
    assert result.matrix[0][0] > 0.9
    with pytest.raises(perdure.PerdureError, match="would depend on the inputs beside it"):
        perdure.predict(tmp_path / "run", [np.zeros((9, 9), np.uint8)])
    with pytest.raises(perdure.PerdureError, match="would depend on the inputs beside it"):
        perdure.learn(tmp_path / "model", folder(tmp_path / "photos", "ab"), new=True, backbone="resnet18-reduced")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("recipe", "benchmark", "backbone", "rate", "most", "batch"),
    [
        ("gpm+became", "cifar100-10", "alexnet", 0.01, 200, 64),
        ("finetune+became", "cifar100-20", "alexnet", 0.01, 200, 64),
        ("sgp", "cifar100-20", "alexnet", 0.05, 200, 64),
        ("gpcns", "cifar100-superclass", "lenet", 0.01, 50, 64),
        ("sgp", "mini-imagenet-20", "resnet18-reduced", 0.1, 10, 10),
        ("trgp", "mini-imagenet-20", "resnet18-reduced", 0.1, 100, 64),
        ("gpm", "5-datasets", "resnet18-reduced", 0.1, 100, 64),
        ("gpm", "permuted-mnist-10", "grey-mlp-100", 0.01, 5, 10),
        ("adam-nscl", "cifar100-10", "resnet18-preact", 5e-5, 80, 32),
        ("connector", "tiny-imagenet-25", "resnet18-preact", 5e-5, 80, 16),
    ],
)
def test_paper_presets(recipe, benchmark, backbone, rate, most, batch):
    values = resolve({"method": recipe}, parse(benchmark), "paper").values()
    keys = ("backbone", "train.lr", "train.epochs", "train.batch_size")
    assert [values[key] for key in keys] == [backbone, rate, most, batch]


def test_trgp_is_refused_where_every_task_has_the_same_classes(tmp_path, data):
    with pytest.raises(perdure.PerdureError, match="Use --scenario task"):
        quick("trgp+became", tmp_path / "run", data, "permuted-fashion-mnist-2")
    assert not (tmp_path / "run").exists()
