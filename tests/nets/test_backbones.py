import numpy as np
import pytest
import torch
from nets.backbone_checks import TEXTS, check, offline, pictures, reopened
from torch import nn

from perdure.errors import PerdureError
from perdure.nets import hub
from perdure.nets.backbones import SMALL, _blank, create, rebuild

ITEMS = {"image": pictures(20), "text": TEXTS, "vector": list(np.random.default_rng(0).normal(size=(3, 5)))}


@pytest.mark.parametrize(("name", "kind"), SMALL.items())
def test_small_backbones_survive_the_store(name, kind):
    size = 5 if kind == "vector" else None
    torch.manual_seed(0)
    with offline(), torch.no_grad():
        original = create(name, kind, size)[1].eval()
        expected = original(original.collate(ITEMS[kind]))
    torch.manual_seed(0)
    check(reopened(name, kind, size)[1], ITEMS[kind], expected)


@pytest.mark.parametrize(
    ("name", "kind", "size", "cause"),
    [
        ("ngrams", "image", None, "takes texts, and the data is images"),
        ("resnet18", "vector", 4, "does not take vectors"),
        ("small-cnn", "image", 0, "image_size must be from 2 to 1024"),
        ("resnet18", "image", -3, "image_size"),
        ("resnet18", "image", 100_000, "image_size"),
        ("identity", "vector", None, "length of a vector"),
        ("./no/such/folder", "text", None, "neither a folder"),
        ("", "image", None, "a name, a folder or an instance"),
        (nn.Linear, "vector", 4, "a name, a folder or an instance"),
    ],
)
def test_a_bad_request_names_its_cause(name, kind, size, cause):
    with offline(), pytest.raises(PerdureError, match=cause):
        create(name, kind, size)


def test_a_folder_must_hold_a_readable_config(tmp_path):
    with pytest.raises(PerdureError, match=r"no config\.json"):
        create(str(tmp_path), "image", None)
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(PerdureError, match="not valid JSON"):
        create(str(tmp_path), "image", None)


def test_a_text_name_without_an_owner_is_looked_for_in_two_places(monkeypatch):
    asked = []
    monkeypatch.setattr(hub, "fetch", lambda name, file: asked.append(name))
    with pytest.raises(PerdureError, match="no such model"):
        create("unheard-of", "text", None)
    assert asked == ["sentence-transformers/unheard-of", "unheard-of"]
    with pytest.raises(PerdureError, match="not a text encoder"):
        create("resnet18.a1_in1k", "text", None)


@pytest.mark.parametrize(
    ("description", "cause"),
    [
        ({}, "'family' is missing"),
        ({"family": "newer"}, "'newer' is unknown"),
        ({"family": "small-mlp", "size": "wide"}, "size"),
        ({"family": "small-mlp", "size": 6}, "'layers.0.weight' have the wrong shape"),
        ({"family": "identity", "size": 5}, "do not fit"),
    ],
)
def test_a_damaged_description_names_its_fault(description, cause):
    with pytest.raises(PerdureError, match=cause):
        rebuild(description, create("small-mlp", "vector", 5)[1].state_dict())


def test_a_module_is_refused_for_a_model_with_its_own_backbone():
    with pytest.raises(PerdureError, match="has its own backbone"):
        rebuild({"family": "identity", "size": 5}, {}, nn.Identity())


def test_a_blank_layer_draws_no_numbers(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "uniform_", None)
    with _blank():
        layer = nn.Linear(3, 2)
    assert layer.weight.is_meta and layer.weight.shape == (2, 3)
