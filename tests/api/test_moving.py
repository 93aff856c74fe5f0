"""A model on another machine than the one that made it."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from api.journeys import folder, run
from fixtures.samples import batch
from huggingface_hub import constants
from nets.backbone_checks import offline
from nets.test_hub import PATCHES, save_image, save_text
from nets.test_timm_import import TINY_RESNET, TINY_VIT, VIT, save
from transformers import AutoConfig

import perdure
from perdure import PerdureError

BACKBONES = {
    "vit": ("image", lambda place: save(place, VIT, TINY_VIT)),
    "timm": ("image", lambda place: save(place, "resnet10t", TINY_RESNET)),
    "hub-vision": ("image", lambda place: save_image(place, AutoConfig.for_model("vit", **PATCHES))),
    "bert": ("text", save_text),
    "hub-text": ("text", lambda place: save_text(place, "distilbert")),
}


@pytest.mark.parametrize("family", BACKBONES)
def test_a_copy_predicts_and_learns_with_no_network_and_an_empty_hub_cache(tmp_path, monkeypatch, family):
    (kind, save_backbone), cache, commit = BACKBONES[family], tmp_path / "cache", "0" * 40
    cached = cache / "models--maker--tiny"
    for part in ("refs", f"snapshots/{commit}"):
        (cached / part).mkdir(parents=True)
    (cached / "refs/main").write_text(commit)
    save_backbone(cached / "snapshots" / commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    creation, inputs = {"new": True, "recipe": "lda", "backbone": "maker/tiny"}, batch(kind, "abc", 1, seed=9)[0]
    with offline(), monkeypatch.context() as first_machine:
        first_machine.setattr(constants, "HF_HUB_OFFLINE", True)
        perdure.learn(tmp_path / "made", *batch(kind, "ab"), **creation)
        expected = perdure.predict(tmp_path / "made", inputs)
        shutil.rmtree(cached)
        with pytest.raises(PerdureError, match="Could not load the backbone"):
            perdure.learn(tmp_path / "other", *batch(kind, "ab"), **creation)
    copy = shutil.copytree(tmp_path / "made", tmp_path / "copy", copy_function=shutil.copyfile)
    shutil.rmtree(tmp_path / "made")
    with offline():
        assert perdure.predict(copy, inputs) == expected
        assert perdure.learn(copy, *batch(kind, "c"), force=True).version == 2
        assert perdure.predict(copy, inputs)[2].label == "c"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("recipe", ["auto", "er"])
def test_a_model_made_on_a_gpu_predicts_and_learns_where_there_is_none(tmp_path, recipe):
    def without_gpu(*words):
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        command = [sys.executable, "-m", "perdure", *words, "--json"]
        lines = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout.splitlines()
        return list(map(json.loads, lines))

    model, photos = tmp_path / "model", folder(tmp_path / "first", "ab", each=30)
    run("learn", model, photos, "--new", "--recipe", recipe, "--backbone", "small-cnn", "--device", "cuda")
    on_gpu = [each.label for each in perdure.predict(model, photos, device="cuda")]
    assert [each["label"] for each in without_gpu("predict", model, photos)] == on_gpu
    assert without_gpu("learn", model, folder(tmp_path / "second", "c"), "--force")[0]["version"] == 2
