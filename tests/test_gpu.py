"""The CUDA path. All of it is skipped where there is no GPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from api.journeys import LEARNABLE, RECIPES, creation, pictures, vectors
from api.test_exporting import save_vit
from methods.lessons import begin, lesson
from nets.test_hub import WORDS, save_text

import perdure
from perdure.core.part import Part
from perdure.engine import devices
from perdure.engine.fit import fit
from perdure.engine.step import step
from perdure.methods.registry import find, names

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPU = "cuda"
EXACT = {"precision": "float32"}
WAITING = {"weighted", "trend", "il2a"}
"""The wrappers compute their metrics with NumPy, and the size of IL2A's batch depends on its labels."""
TRAINED = [name for name in RECIPES if not find(name).frozen and not WAITING & {*names(name)}]


class Unwaiting(Part):
    """After an epoch's first step, which may set things up, a wait for the GPU is an error until the epoch ends."""

    steps = 0

    def batch(self, step):
        torch.cuda.set_sync_debug_mode("error" if self.steps else "default")
        self.steps += 1

    def epoch_end(self, step):
        self.steps = 0
        torch.cuda.set_sync_debug_mode("default")


def fit_unwaiting(stage, net, task, seed):
    try:
        fit(replace(stage, parts=(Unwaiting(), *stage.parts)), net, task, seed)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_the_gpu_is_the_default():
    assert devices.pick(None) == torch.device(GPU)


def check_learning(model, batch, **options):
    inputs, _ = batch("abcd", 5, seed=9)
    perdure.learn(model, *batch("ab"), force=True, device=GPU, **options)
    perdure.learn(model, *batch("cd"), force=True, device=GPU)
    there, here = (perdure.predict(model, inputs, device=device) for device in (GPU, "cpu"))
    assert perdure.classes(model) == list("abcd")
    assert [each.confidence for each in there] == pytest.approx([each.confidence for each in here], abs=0.01)


@pytest.mark.parametrize("recipe", LEARNABLE)
def test_every_recipe_learns_and_then_predicts_as_on_the_cpu(tmp_path, recipe):
    check_learning(tmp_path / "model", vectors, **creation(recipe))


def test_so_does_the_default_recipe_on_a_pretrained_vit(tmp_path):
    def batch(labels, each=24, seed=0):
        return [x for label in labels for x in pictures(label, each, seed)], np.repeat([*labels], each)

    check_learning(tmp_path / "model", batch, new=True, backbone=save_vit(tmp_path), settings=EXACT)


def test_so_does_the_default_recipe_on_a_pretrained_bert(tmp_path):
    def batch(labels, each=24, seed=0):
        chance, labels = np.random.default_rng(seed), np.repeat([*labels], each)
        return [" ".join(chance.choice(WORDS[4 + "abcd".index(label) :: 4], 8)) for label in labels], labels

    save_text(tmp_path / "encoder", "bert")
    check_learning(tmp_path / "model", batch, new=True, backbone=tmp_path / "encoder", settings=EXACT)


@pytest.mark.parametrize("recipe", TRAINED)
def test_a_step_never_waits_for_the_gpu(recipe):
    settings = {
        "epochs": 2,
        "batch_size": 3,
        "augment": "crop-flip",
        "optimiser": "adamw" if recipe == "cmm" else "sgd",
    }
    method, net = begin(recipe, **{f"train.{key}": value for key, value in settings.items()})
    method, net = method.to(GPU), net.to(GPU)
    for task in map(lesson, range(2)):
        step(method, net, replace(task, everything=task.train if method.needs_old_data else None), fit_unwaiting)
    assert all(weight.device.type == GPU and weight.isfinite().all() for weight in net.parameters())
