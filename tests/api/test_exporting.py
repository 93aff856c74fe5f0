import json
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors
import timm
import torch
from api.journeys import creation, pictures, snapshot, state, teach, vectors
from nets.test_hub import WORDS, save_modules, save_text
from PIL import Image
from tokenizers import Tokenizer

import perdure
from perdure import PerdureError
from perdure.api.exporting import export
from perdure.exporting import graph
from perdure.exporting.modules import Probabilities
from perdure.store.store import Store

NAMES = ["café", "=1+1", "<script>|x"]


def served(model, inputs):
    names = perdure.classes(model)
    return np.array([[dict(x.top)[name] for name in names] for x in perdure.predict(model, inputs, top=len(names))])


def traced(model, features):
    """The head's answers once traced, which is the step that it could fail, and far quicker than a whole export."""
    head, features = Probabilities(perdure.load(model)._net).eval(), torch.from_numpy(features)
    program = torch.export.export(head, (features[:2],), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    return program.module()(features).detach()


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def save_vit(folder):
    shape = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 2, "num_heads": 2}
    torch.manual_seed(0)
    model = timm.create_model("vit_tiny_patch16_224", num_classes=0, **shape)
    model.pretrained_cfg |= {"input_size": (3, 32, 32), "crop_pct": 0.875}
    timm.models._hub.save_for_hf(model, folder, model_args=shape, safe_serialization=True)
    return folder


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    home = tmp_path_factory.mktemp("shop")
    images, labels = [x for name in NAMES for x in pictures(name, 24)], np.repeat(NAMES, 24)
    settings = {"ridge.features": 64, "precision": "float32"}
    perdure.learn(home / "model", images, labels, new=True, backbone=save_vit(home), settings=settings)
    return home / "model"


def test_images_of_any_size_get_the_answers_of_predict_from_a_file_that_holds_no_path(shop, tmp_path):
    before, result = snapshot(shop), export(shop, path := tmp_path / "new/shop.onnx")
    assert (result.files, result.checked, result.agreed, snapshot(shop)) == ([path], 16, 16, before)
    running = session(path)
    assert json.loads(running.get_modelmeta().custom_metadata_map["classes"]) == perdure.classes(shop)
    for size, count in (((32, 32), 1), ((21, 50), 2), ((131, 90), 5)):
        images = [np.asarray(x.resize(size, Image.Resampling.BILINEAR)) for name in NAMES for x in pictures(name, 2, 7)]
        found = running.run(None, {"images": np.stack(images[:count])})[0]
        np.testing.assert_allclose(found, served(shop, images[:count]), atol=0.01)
    onnx.checker.check_model(path)
    assert not any(text.encode() in path.read_bytes() for text in (str(shop.parent), sys.prefix, ".py"))


def test_int8_is_smaller_and_is_refused_where_it_changes_the_probes_labels(shop, tmp_path, monkeypatch):
    result = export(shop, path := tmp_path / "small.onnx", int8=True)
    assert result.checked == result.agreed == 24
    files = (store := Store(shop)).version().files
    assert path.stat().st_size < 0.6 * sum(len(store.read(name)) for name in (files.backbone, files.top))
    rounded = graph.numpy_helper.from_array
    monkeypatch.setattr(graph.numpy_helper, "from_array", lambda x, name: rounded(x * (x.dtype != np.int8), name))
    with pytest.raises(PerdureError, match="16 of 24 probe inputs get another label"):
        export(shop, tmp_path / "bad.onnx", int8=True)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("architecture", "pooling"), [("bert", "mean_tokens"), ("distilbert", "lasttoken")])
def test_texts_get_them_with_the_tokenizer_beside_it(tmp_path, architecture, pooling):
    save_text(tmp_path / "encoder", architecture)
    save_modules(tmp_path / "encoder", ("Pooling", {f"pooling_mode_{pooling}": True, "word_embedding_dimension": 16}))
    chance, model = np.random.default_rng(0), tmp_path / "model"
    texts = [" ".join(chance.choice(WORDS[4 + k % 3 :: 3], 2 + k % 7)) for k in range(60)]
    options = {"recipe": "lda", "backbone": tmp_path / "encoder", "settings": {"precision": "float32"}, "force": True}
    perdure.learn(model, texts, NAMES * 20, new=True, **options)
    path, beside = export(model, tmp_path / "intents.onnx").files
    asked = ["card", "  where is my card ", "late fee " * 40]
    encodings = Tokenizer.from_file(str(beside)).encode_batch(asked)
    feed = {"input_ids": [x.ids for x in encodings], "attention_mask": [x.attention_mask for x in encodings]}
    np.testing.assert_allclose(session(path).run(None, feed)[0], served(model, asked), atol=1e-3)
    assert beside.name == "intents.tokenizer.json"


@pytest.mark.parametrize("recipe", ["fecam", "podnet+bound", "icarl", "trgp"])
def test_so_does_each_kind_of_head(tmp_path, recipe):
    teach(model := tmp_path / "model", "ab", force=True, **creation(recipe))
    teach(model, "cd", force=True)
    export(model, tmp_path / "x.onnx")
    inputs = vectors("abcd", 2, seed=5)[0] / 3
    found = session(tmp_path / "x.onnx").run(None, {"vectors": inputs})[0]
    np.testing.assert_allclose(found, served(model, inputs), atol=1e-3)


def test_a_variational_head_is_traced_for_batches_of_any_size(tmp_path):
    teach(model := tmp_path / "model", "ab", force=True, new=True, recipe="vcl-coreset", settings={"train.epochs": 3})
    inputs = vectors("ab", 3, seed=5)[0] / 3
    np.testing.assert_allclose(traced(model, inputs), served(model, inputs), atol=1e-5)


def test_safetensors_has_the_served_weights_the_settings_and_a_card(shop, tmp_path):
    path, card = export(shop, tmp_path / "shop.safetensors").files
    with safetensors.safe_open(path, "pt") as file:
        described, weights = file.metadata(), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    stored = safetensors.torch.load(state(shop)["backbone"])
    assert all(torch.equal(weights[f"backbone.{name}"], x) for name, x in stored.items())
    assert {name.partition(".")[0] for name in weights} == {"backbone", "head", "temperature"}
    assert json.loads(described["classes"]) == perdure.classes(shop)
    assert json.loads(described["settings"])["ridge.features"] == 64
    assert r"| \<script\>\|x | 24 | 100% of 8 |" in card.read_text()
    assert str(shop.parent.parent).encode() not in path.read_bytes() + card.read_bytes()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("model/perdure.json", {}, "would overwrite a part of the model"),
        ("model", {}, "is a folder"),
        ("x.onnx", {"format": "safetensors"}, "must fit the name x.onnx"),
        ("x.bin", {"format": "pickle"}, "onnx or safetensors"),
        ("x.safetensors", {"int8": True}, "applies to the format onnx"),
        ("x.onnx", {"int8": True}, "has 0 inputs and needs 10"),
    ],
)
def test_bad_requests_write_nothing(tmp_path, name, options, message):
    teach(tmp_path / "model", "ab", settings={"probe.keep": "nothing"})
    before = snapshot(tmp_path)
    with pytest.raises(PerdureError, match=message):
        export(tmp_path / "model", tmp_path / name, **options)
    assert snapshot(tmp_path) == before
