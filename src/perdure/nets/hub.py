"""Fetching a model from the Hugging Face hub or a folder, as a spec and its weights."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from perdure.errors import PerdureError
from perdure.nets.text import BertSpec, HubTextSpec, Tokens
from perdure.nets.transformer import BlockSpec
from perdure.nets.vision import HubVisionSpec, Pixels, image_features

Weights = dict[str, Tensor]
MOST_TOKENS = 512
POOLING = {"mean": "mean", "cls": "first", "lasttoken": "last", "max": "max"}


def fetch(name: str, file: str) -> Path | None:
    """A model's file, downloaded if need be; None when the model has no such file."""
    if Path(name).is_dir():
        return path if (path := Path(name, file)).is_file() else None
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, file))
    except errors.EntryNotFoundError:
        return None


def fetch_json(name: str, file: str) -> dict[str, Any]:
    path = fetch(name, file)
    return json.loads(path.read_bytes()) if path else {}


def blank_model(config: dict[str, Any]) -> nn.Module:
    from transformers import AutoConfig, AutoModel

    return AutoModel.from_config(AutoConfig.for_model(**config), trust_remote_code=False, dtype=torch.float32)


def _pretrained(name: str) -> Any:
    from transformers import AutoModel, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    return AutoModel.from_pretrained(name, trust_remote_code=False, dtype=torch.float32).eval()


def _config_of(model: Any) -> dict[str, Any]:
    """The model's settings, without the folder that it came from."""
    config = json.loads(model.config.to_json_string(use_diff=False))
    return {key: value for key, value in config.items() if not key.startswith("_")}


def _prefixed(model: nn.Module) -> Weights:
    return {f"model.{key}": value for key, value in model.state_dict().items()}


def vision_model(name: str, size: int | None) -> tuple[HubVisionSpec, Weights]:
    processor = fetch_json(name, "preprocessor_config.json")
    if "image_mean" not in processor:
        raise PerdureError(f"The backbone {name!r} is not an image model, and the data is images.")
    sides = [processor.get(key) for key in ("crop_size", "size")]
    crop, resize = (min(side.values()) if isinstance(side, dict) else side for side in sides)
    native = crop or resize
    size = size or native
    share = processor.get("crop_pct") or min(1, native / (resize or native))
    pixels = Pixels(size=size, resize=round(size / share), mean=processor["image_mean"], std=processor["image_std"])
    model = _pretrained(name)
    if hasattr(model.config, "vision_config"):
        # Only the image tower of a two-tower model is wanted.
        tower = blank_model(_config_of(model.vision_model)).eval()
        getattr(tower, "vision_model", tower).load_state_dict(model.vision_model.state_dict())
        model = tower
    with torch.no_grad():
        width = image_features(model, torch.zeros(1, 3, size, size)).shape[1]
    return HubVisionSpec(pixels=pixels, width=width, config=_config_of(model)), _prefixed(model)


def text_model(name: str, config: dict[str, Any]) -> tuple[BertSpec | HubTextSpec, Weights]:
    if "vocab_size" not in config or config.get("is_encoder_decoder"):
        raise PerdureError(f"The backbone {name!r} is not a text encoder, and the data is texts.")
    # RoBERTa and its kin number positions from 2.
    most = min(MOST_TOKENS, config.get("max_position_embeddings", MOST_TOKENS + 2) - 2 * ("bos_token_id" in config))
    most = min(most, fetch_json(name, "sentence_bert_config.json").get("max_seq_length") or most)
    tokens = Tokens.model_validate({"most": most, "pooling": _pooling(fetch_json(name, "1_Pooling/config.json"))})
    vocabulary = {"vocabulary": torch.frombuffer(bytearray(_tokenizer(name)), dtype=torch.uint8)}
    plain_bert = (
        config.get("model_type") == "bert"
        and config.get("hidden_act") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
    )
    if plain_bert and (checkpoint := fetch(name, "model.safetensors")):
        spec, weights = convert_bert(config, load_file(checkpoint), tokens)
        return spec, weights | vocabulary
    model = _pretrained(name)
    generic = HubTextSpec(tokens=tokens, width=model.config.hidden_size, config=_config_of(model))
    return generic, _prefixed(model) | vocabulary


def _pooling(config: dict[str, Any]) -> str:
    """sentence-transformers writes either the mode's name, or a flag for each mode."""
    chosen = [config.get("pooling_mode"), *(key.split("_")[2] for key in config if "mode_" in key and config[key])]
    return next((ours for theirs, ours in POOLING.items() if theirs in chosen), "mean")


def _tokenizer(name: str) -> bytes:
    if path := fetch(name, "tokenizer.json"):
        return path.read_bytes()
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name, trust_remote_code=False).backend_tokenizer.to_str().encode()


def convert_bert(config: dict[str, Any], checkpoint: Weights, tokens: Tokens) -> tuple[BertSpec, Weights]:
    """A BERT checkpoint under the built-in network's names."""
    theirs = {
        key.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): value.float()
        for key, value in checkpoint.items()
    }
    block = BlockSpec(
        width=config["hidden_size"],
        heads=config["num_attention_heads"],
        hidden=config["intermediate_size"],
        eps=config.get("layer_norm_eps", 1e-12),
        norm_first=False,
    )
    # A lone text is all in the first segment, so that segment's vector folds into the positions.
    segment = theirs["embeddings.token_type_embeddings.weight"][0]
    ours = {
        "words": theirs["embeddings.word_embeddings.weight"],
        "positions": theirs["embeddings.position_embeddings.weight"][: tokens.most] + segment,
    }
    layers = {
        "qkv": ["attention.self.query", "attention.self.key", "attention.self.value"],
        "proj": ["attention.output.dense"],
        "norm1": ["attention.output.LayerNorm"],
        "fc1": ["intermediate.dense"],
        "fc2": ["output.dense"],
        "norm2": ["output.LayerNorm"],
    }
    for part in ("weight", "bias"):
        ours[f"norm_in.{part}"] = theirs[f"embeddings.LayerNorm.{part}"]
        for index in range(config["num_hidden_layers"]):
            for layer, sources in layers.items():
                pieces = [theirs[f"encoder.layer.{index}.{source}.{part}"] for source in sources]
                ours[f"blocks.{index}.{layer}.{part}"] = torch.cat(pieces)
    return BertSpec(tokens=tokens, block=block, depth=config["num_hidden_layers"]), ours
