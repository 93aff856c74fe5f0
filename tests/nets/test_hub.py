import json
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
import transformers
from nets.backbone_checks import TEXTS, check, edit_json, jittered, offline, pictures, reopened
from PIL import Image
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch.nn import functional as F
from transformers import AutoConfig, AutoModel, AutoTokenizer

from perdure.core.state import dump
from perdure.errors import PerdureError
from perdure.nets import hub
from perdure.nets.backbones import DEFAULTS, create, rebuild

WORDS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "the", "card", "is", "lost", "where", "my", "pay", "late", "fee"]
LAYERS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
TEXT = LAYERS | {"vocab_size": len(WORDS), "max_position_embeddings": 24, "pad_token_id": 1}
DECODER = {"num_key_value_heads": 2, "head_dim": 8}
TEXT_EXTRAS = dict.fromkeys(["gemma3_text", "llama", "mistral", "qwen2", "qwen3"], DECODER) | {
    "distilbert": {"hidden_dim": 32},
    "mobilebert": {"embedding_size": 8, "intra_bottleneck_size": 8},
}
PATCHES = LAYERS | {"image_size": 32, "patch_size": 8}
STAGES = {"hidden_sizes": [8, 8, 8, 8], "depths": [1, 1, 1, 1]}
WINDOWS = {"image_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [2, 2], "window_size": 4}
IMAGE = {
    **dict.fromkeys(["convnext", "convnextv2", "resnet"], STAGES),
    **dict.fromkeys(["swin", "swinv2"], WINDOWS),
    "bit": STAGES | {"num_groups": 2, "hidden_sizes": [32] * 4},
    "regnet": STAGES | {"groups_width": 4},
    "mobilenet_v2": {"depth_multiplier": 0.1},
}


def save_text(folder, architecture="bert", **changes):
    config = AutoConfig.for_model(architecture, **TEXT | TEXT_EXTRAS.get(architecture, {}) | changes)
    model = jittered(AutoModel.from_config(config))
    model.save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    tokenizer.save(str(folder / "tokenizer.json"))
    return model


def save_modules(folder, *modules):
    """The files of sentence-transformers, for (module, config) pairs that follow the encoder."""
    listed = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for index, (module, config) in enumerate(modules, 1):
        listed.append({"path": f"{index}_{module}", "type": f"sentence_transformers.models.{module}"})
        (folder / listed[-1]["path"]).mkdir()
        (folder / listed[-1]["path"] / "config.json").write_text(json.dumps(config))
    (folder / "modules.json").write_text(json.dumps(listed))


@torch.no_grad()
def token_states(model, folder, texts, most):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_truncation(most)
    return [model(torch.tensor([tokenizer.encode(text).ids])).last_hidden_state[0] for text in texts]


def save_image(folder, config):
    model = jittered(AutoModel.from_config(config))
    model.save_pretrained(folder)
    processor = transformers.BitImageProcessor(size={"shortest_edge": 40}, crop_size={"height": 32, "width": 32})
    processor.save_pretrained(folder)
    return model, processor


@pytest.mark.parametrize("architecture", hub.TEXT_MODELS)
def test_text_features_are_the_mean_of_transformers_states(tmp_path, architecture):
    model = save_text(tmp_path, architecture)
    description, backbone = reopened(str(tmp_path), "text")
    assert description["family"] == ("bert" if architecture == "bert" else "hub-text")
    most = 22 if architecture in ("camembert", "mpnet", "roberta", "xlm-roberta") else 24
    check(backbone, TEXTS, torch.stack([states.mean(0) for states in token_states(model, tmp_path, TEXTS, most)]))


@pytest.mark.parametrize("architecture", hub.IMAGE_MODELS)
def test_image_features_are_those_of_transformers(tmp_path, architecture):
    model, processor = save_image(tmp_path, AutoConfig.for_model(architecture, **IMAGE.get(architecture, PATCHES)))
    images = pictures(40)
    with torch.no_grad():
        output = model(**processor([Image.fromarray(image) for image in images], return_tensors="pt"))
    expected = output.last_hidden_state[:, 0] if architecture in ("vit", "deit") else output.pooler_output.flatten(1)
    check(reopened(str(tmp_path), "image")[1], images, expected)


@pytest.mark.parametrize("architecture", ["clip", "siglip"])
def test_a_two_tower_model_gives_its_image_tower_at_any_size(tmp_path, architecture):
    model, processor = save_image(tmp_path, AutoConfig.for_model(architecture, text_config=TEXT, vision_config=PATCHES))
    images = pictures(60)
    pixels = processor(images, size={"shortest_edge": 60}, crop_size={"height": 48, "width": 48}, return_tensors="pt")
    with torch.no_grad():
        expected = model.vision_model(**pixels, interpolate_pos_encoding=True).pooler_output
    check(reopened(str(tmp_path), "image", 48)[1], images, expected)


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: states[0]),
        ({"pooling_mode_max_tokens": True}, lambda states: states.amax(0)),
        ({"pooling_mode": "lasttoken"}, lambda states: states[-1]),
    ],
)
def test_pooling_is_the_models_own(tmp_path, pooling, pool):
    model = save_text(tmp_path)
    save_modules(tmp_path, ("Pooling", pooling))
    expected = torch.stack([pool(states) for states in token_states(model, tmp_path, TEXTS, 24)])
    check(reopened(str(tmp_path), "text")[1], TEXTS, expected)


def test_dense_layers_prompt_case_and_length_are_followed(tmp_path):
    model = save_text(tmp_path)
    tanh, identity = ({"activation_function": f"torch.nn.{name}"} for name in ("Tanh", "Identity"))
    save_modules(tmp_path, ("Pooling", {"pooling_mode": "mean"}), ("Dense", tanh), ("Dense", identity))
    first, bias, second = torch.randn(8, 16) / 4, torch.randn(8), torch.randn(4, 8)
    save_file({"linear.weight": first, "linear.bias": bias}, tmp_path / "2_Dense/model.safetensors")
    save_file({"linear.weight": second}, tmp_path / "3_Dense/model.safetensors")
    (tmp_path / "sentence_bert_config.json").write_text('{"max_seq_length": 9, "do_lower_case": true}')
    (tmp_path / "config_sentence_transformers.json").write_text(
        '{"prompts": {"q": "fee "}, "default_prompt_name": "q"}'
    )
    states = token_states(model, tmp_path, [f"fee {text.lower()}" for text in TEXTS], 9)
    pooled = torch.stack([state.mean(0) for state in states])
    check(reopened(str(tmp_path), "text")[1], TEXTS, F.linear(pooled, first, bias).tanh() @ second.T)


MEAN = ("Pooling", {"pooling_mode": "mean"})


@pytest.mark.parametrize(
    ("modules", "cause"),
    [
        ([("Pooling", {"pooling_mode_mean_sqrt_len_tokens": True})], "mean_sqrt_len"),
        ([("Pooling", {"pooling_mode": ["cls", "mean"]})], "'cls', 'mean'"),
        ([("Pooling", {})], "1_Pooling/config.json"),
        ([MEAN, ("LayerNorm", {})], "LayerNorm"),
        ([MEAN, ("Normalize", {}), ("Dense", {})], "Normalize"),
        ([MEAN, ("Dense", {"activation_function": "torch.nn.ReLU"})], "ReLU"),
        ([MEAN, ("Dense", {"use_residual": True})], "plain layer"),
    ],
)
def test_steps_that_cannot_be_reproduced_are_refused(tmp_path, modules, cause):
    save_text(tmp_path)
    save_modules(tmp_path, *modules)
    with pytest.raises(PerdureError, match=cause):
        create(str(tmp_path), "text", None)


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
def test_missing_weights_are_refused_unless_unused(tmp_path, architecture):
    save_text(tmp_path, architecture)
    whole, file = dump(create(str(tmp_path), "text", None)[1]), tmp_path / "model.safetensors"
    weights = {key: value.clone() for key, value in load_file(file).items() if "pooler" not in key}
    save_file(weights, file)
    assert dump(create(str(tmp_path), "text", None)[1]) == whole
    del weights["encoder.layer.1.output.dense.weight"]
    save_file(weights, file)
    with pytest.raises(PerdureError, match=r"lacks the weights 'encoder\.layer\.1"):
        create(str(tmp_path), "text", None)


def test_a_tokenizer_is_made_from_a_word_list_but_never_from_nothing(tmp_path):
    save_text(tmp_path)
    (tmp_path / "tokenizer.json").unlink()
    with pytest.raises(PerdureError, match="tokenizer"):
        create(str(tmp_path), "text", None)
    (tmp_path / "vocab.txt").write_text("\n".join(WORDS))
    assert create(str(tmp_path), "text", None)[1].collate(["The card"]).tolist() == [[0, 4, 5, 2]]


def test_the_wrong_kind_is_named(tmp_path):
    save_text(tmp_path / "text")
    save_image(tmp_path / "image", AutoConfig.for_model("vit", **PATCHES))
    with pytest.raises(PerdureError, match="not an image model"):
        create(str(tmp_path / "text"), "image", None)
    with pytest.raises(PerdureError, match="not a text encoder"):
        create(str(tmp_path / "image"), "text", None)
    with pytest.raises(PerdureError, match="image_size"):
        create(str(tmp_path / "image"), "image", 4)


def test_a_quantised_checkpoint_is_refused(tmp_path):
    save_text(tmp_path)
    edit_json(tmp_path / "config.json", quantization_config={"bits": 4})
    with pytest.raises(PerdureError, match="quantised"):
        create(str(tmp_path), "text", None)


def test_stored_settings_cannot_name_code_or_other_models(tmp_path):
    save_text(tmp_path, "roberta")
    description, backbone = create(str(tmp_path), "text", None)
    (tmp_path / "code.py").write_text("raise SystemExit('ran')")
    code = {"auto_map": {"AutoModel": "code.Model"}, "name_or_path": str(tmp_path)}
    code |= dict.fromkeys(["attn_implementation", "_attn_implementation_internal"], "someone/kernel")
    with offline():
        again = rebuild(description | {"config": description["config"] | code}, backbone.state_dict())
        assert again.model.config.to_dict() == backbone.model.config.to_dict()
        assert again.model.config._attn_implementation == "sdpa"
        for architecture in ("timm_wrapper", "detr", "rwkv"):
            with pytest.raises(PerdureError, match=f"'{architecture}' is not supported"):
                rebuild(description | {"config": {"model_type": architecture}}, backbone.state_dict())


def test_a_lost_connection_is_not_taken_for_an_absent_file(monkeypatch):
    cause = ConnectionError()

    def fail(name, file):
        raise huggingface_hub.errors.LocalEntryNotFoundError("no connection") from cause

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    with pytest.raises(OSError, match="no connection"):
        hub.fetch("someone/model", "modules.json")
    cause.response = SimpleNamespace(status_code=404)
    assert hub.fetch("someone/model", "modules.json") is None


@pytest.mark.hub
def test_the_default_text_backbone_gives_transformers_features():
    name, texts = DEFAULTS["text"], [*TEXTS, "Größe 请问 😀", "a long text " * 100]
    inputs = AutoTokenizer.from_pretrained(name)(texts, padding=True, truncation=True, max_length=256)
    inputs = inputs.convert_to_tensors("pt")
    with torch.no_grad():
        states, mask = AutoModel.from_pretrained(name)(**inputs).last_hidden_state, inputs["attention_mask"][..., None]
    check(reopened(name, "text")[1], texts, (states * mask).sum(1) / mask.sum(1))
