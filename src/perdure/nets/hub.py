"""Fetching a model from the Hugging Face hub or a folder, as a spec and its weights."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer, normalizers
from torch import Tensor, nn

from perdure.errors import PerdureError, listing
from perdure.nets.text import BertSpec, Dense, HubTextSpec, Tokens
from perdure.nets.transformer import BlockSpec
from perdure.nets.vision import HubVisionSpec, Pixels, image_features, reads_class_token, size_error

Weights = dict[str, Tensor]
Config = dict[str, Any]
MOST_TOKENS = 512
POOLING = {"mean": "mean", "cls": "first", "lasttoken": "last", "max": "max"}
# Closed lists, since some other architectures of transformers download kernels or further models as they are built.
OFFSET_POSITIONS = ("camembert", "mpnet", "roberta", "xlm-roberta")
TEXT_MODELS = (
    *OFFSET_POSITIONS,
    *("albert", "bert", "deberta", "deberta-v2", "distilbert", "electra", "ernie", "mobilebert", "modernbert"),
    *("gemma3_text", "gpt2", "llama", "mistral", "qwen2", "qwen3"),
)
IMAGE_MODELS = (
    *("beit", "clip_vision_model", "deit", "dinov2", "dinov2_with_registers", "dinov3_vit", "siglip_vision_model"),
    *("bit", "convnext", "convnextv2", "mobilenet_v2", "regnet", "resnet", "swin", "swinv2", "vit"),
)
IGNORED_SETTINGS = re.compile(
    r"^_|implementation|auto_map|quantization|name_or_path|transformers_weights|id2label|label2id|return_dict"
)
"""Settings that can name code, a file or a folder, and those about outputs that are not used."""


def fetch(name: str, file: str) -> Path | None:
    """A model's file, downloaded if need be; None when the model has no such file."""
    if Path(name).is_dir():
        return path if (path := Path(name, file)).is_file() else None
    from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

    try:
        return Path(hf_hub_download(name, file))
    except errors.LocalEntryNotFoundError as error:
        # A lost connection raises this too. Taken for an absent file, it would silently change the features.
        status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
        if status == 404 or constants.HF_HUB_OFFLINE or try_to_load_from_cache(name, file) is not None:
            return None
        raise
    except errors.EntryNotFoundError:
        return None


def fetch_json(name: str, file: str) -> Any:
    path = fetch(name, file)
    try:
        return json.loads(path.read_bytes()) if path else {}
    except ValueError as error:
        raise PerdureError(f"The file {file} of the backbone {name!r} is not valid JSON: {error}.") from error


def _settings(config: Any) -> Any:
    if isinstance(config, dict):
        return {key: _settings(value) for key, value in config.items() if not IGNORED_SETTINGS.search(key)}
    return [_settings(value) for value in config] if isinstance(config, list) else config


def parsed_config(config: Config, allowed: Collection[str]) -> Any:
    if (architecture := config.get("model_type")) not in allowed:
        raise PerdureError(
            f"The architecture {architecture!r} is not supported for this data. Those that are: "
            f"{', '.join(sorted(allowed))}. From Python, any torch module can be the backbone."
        )
    from transformers import AutoConfig

    return AutoConfig.for_model(**_settings(config))


def _trimmed(model: Any) -> Any:
    """The model without weights that its features never use, since those would get no gradient."""
    if hasattr(model, "pooler") and (model.config.model_type in TEXT_MODELS or reads_class_token(model)):
        model.pooler = None
    if hasattr(getattr(model, "embeddings", None), "mask_token"):
        model.embeddings.mask_token = None
    return model


def blank_model(config: Config, allowed: Collection[str]) -> nn.Module:
    """A network of transformers with random weights. No `config` can make it read, fetch or run anything else."""
    parsed = parsed_config(config, allowed)
    from transformers import AutoModel

    return _trimmed(AutoModel.from_config(parsed, trust_remote_code=False, dtype=torch.float32))


@contextmanager
def quietly() -> Iterator[None]:
    from transformers import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _pretrained(name: str, config: Config, allowed: Collection[str]) -> Any:
    parsed = parsed_config(config, allowed)
    from transformers import AutoModel

    with quietly():
        model, loading = AutoModel.from_pretrained(
            name, config=parsed, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
        )
    # transformers would leave them random.
    if missing := _trimmed(model).state_dict().keys() & set(loading["missing_keys"]):
        raise PerdureError(f"The checkpoint of the backbone {name!r} lacks the weights {listing(sorted(missing))}.")
    return model.eval()


def config_of(model: Any) -> Config:
    return _settings(json.loads(model.config.to_json_string(use_diff=False)))


def prefixed(model: nn.Module) -> Weights:
    return {f"model.{key}": value for key, value in model.state_dict().items()}


def vision_model(name: str, config: Config, size: int | None) -> tuple[HubVisionSpec, Weights]:
    if "vocab_size" in config and config.get("model_type") not in IMAGE_MODELS:
        raise PerdureError(f"The backbone {name!r} is not an image model, and the data is images.")
    if config.get("model_type") in ("clip", "siglip"):
        # Only the image tower of a two-tower model is wanted.
        config = config["vision_config"] | {"model_type": f"{config['model_type']}_vision_model"}
    pixels = pixels_of(name, size)
    model = _pretrained(name, config, IMAGE_MODELS)
    try:
        with torch.no_grad():
            width = image_features(model, torch.zeros(1, 3, pixels.size, pixels.size)).shape[1]
    except (RuntimeError, ValueError) as error:
        raise size_error(name, pixels.size, error) from error
    return HubVisionSpec(pixels=pixels, width=width, config=config_of(model)), prefixed(model)


def pixels_of(name: str, size: int | None) -> Pixels:
    processor = fetch_json(name, "preprocessor_config.json")
    processor = processor or fetch_json(name, "processor_config.json").get("image_processor", {})
    if not {"size", "image_mean", "image_std"} <= processor.keys():
        raise PerdureError(
            f"The backbone {name!r} has no preprocessor_config.json that gives size, image_mean and image_std."
        )
    resize = _side(processor["size"])
    native = _side((processor.get("do_center_crop", True) and processor.get("crop_size")) or resize)
    # ConvNeXt's processor, the one with a crop_pct, stops cropping at 384 pixels.
    share = min(1, (native < 384 and processor.get("crop_pct")) or native / resize)
    mean, std = (processor["image_mean"], processor["image_std"]) if processor.get("do_normalize", True) else (0, 1)
    mean, std = (value if isinstance(value, list) else [value] * 3 for value in (mean, std))
    size = size or native
    return Pixels(size=size, resize=round(size / share), mean=tuple(mean), std=tuple(std))


def _side(size: int | dict[str, int | None]) -> int:
    return min(filter(None, size.values())) if isinstance(size, dict) else size


def text_model(name: str, config: Config) -> tuple[BertSpec | HubTextSpec, Weights]:
    if "vocab_size" not in config or config.get("is_encoder_decoder"):
        raise PerdureError(f"The backbone {name!r} is not a text encoder, and the data is texts.")
    tokens, extras = _sentence_steps(name, config)
    plain_bert = (
        config.get("model_type") == "bert"
        and config.get("hidden_act") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
    )
    if plain_bert and (checkpoint := fetch(name, "model.safetensors")):
        try:
            spec, weights = convert_bert(config, load_file(checkpoint), tokens)
        except KeyError:
            pass  # transformers knows more layouts and defaults, and reports what is really missing.
        else:
            return spec, weights | extras
    model = _pretrained(name, config, TEXT_MODELS)
    generic = HubTextSpec(tokens=tokens, width=model.config.hidden_size, config=config_of(model))
    return generic, prefixed(model) | extras


def _sentence_steps(name: str, config: Config) -> tuple[Tokens, Weights]:
    """The steps around the encoder, as sentence-transformers takes them, with the vocabulary and any dense layers.

    A final Normalize is left out: it keeps each feature's direction, and heads choose their own scale.
    """
    modules = [(module["type"].rpartition(".")[2], module["path"]) for module in fetch_json(name, "modules.json")]
    steps = " ".join(step for step, _ in modules)
    if modules and not re.fullmatch("Transformer Pooling( Dense)*( Normalize)?", steps):
        raise _unsupported(name, f"the modules {listing(steps.split())}")
    settings, pooling, prompt = {}, {"pooling_mode": "mean"}, ""
    if modules:
        settings, pooling = fetch_json(name, "sentence_bert_config.json"), _module_config(name, modules[1][1])
        prompts = fetch_json(name, "config_sentence_transformers.json")
        prompt = (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name")) or ""
    if prompt and not pooling.get("include_prompt", True):
        raise _unsupported(name, "a prompt that is left out of pooling")
    weights = {"vocabulary": _vocabulary(name, lowercase=bool(settings.get("do_lower_case")))}
    dense = []
    for index, folder in enumerate(folder for step, folder in modules if step == "Dense"):
        layer, weights[f"dense.{index}.weight"], weights[f"dense.{index}.bias"] = _dense(name, folder)
        dense.append(layer)
    positions = config.get("max_position_embeddings") or config.get("n_positions") or MOST_TOKENS
    trained = settings.get("max_seq_length") or fetch_json(name, "tokenizer_config.json").get("model_max_length")
    # RoBERTa and its kin number positions from 2.
    most = min(MOST_TOKENS, positions - 2 * (config.get("model_type") in OFFSET_POSITIONS), trained or MOST_TOKENS)
    tokens = {"most": most, "pooling": _pooling(name, pooling), "prompt": prompt, "dense": dense}
    return Tokens.model_validate(tokens), weights


def _unsupported(name: str, what: str) -> PerdureError:
    return PerdureError(
        f"The backbone {name!r} uses {what}, which perdure cannot reproduce. "
        "Choose another, or wrap it in a torch module and pass that from Python."
    )


def _module_config(name: str, folder: str) -> Config:
    if config := fetch_json(name, f"{folder}/config.json"):
        return config
    raise PerdureError(f"The backbone {name!r} lacks {folder}/config.json, which its modules.json calls for.")


def _pooling(name: str, config: Config) -> str:
    """sentence-transformers writes either the modes' names, or a flag for each mode."""
    flags = [re.sub("^pooling_mode_|_tokens?$", "", key) for key in config if "pooling_mode_" in key and config[key]]
    modes = config.get("pooling_mode") or flags or "mean"
    modes = [modes] if isinstance(modes, str) else modes
    if len(modes) > 1 or modes[0] not in POOLING:
        raise _unsupported(name, f"pooling by {listing(modes)}")
    return POOLING[modes[0]]


def _dense(name: str, folder: str) -> tuple[Dense, Tensor, Tensor]:
    config = _module_config(name, folder)
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in ("Tanh", "Identity"):
        raise _unsupported(name, f"a Dense module with the activation {activation!r}")
    ends = {config.get(f"module_{end}_name") for end in ("input", "output")}
    if config.get("use_residual") or not ends <= {None, "sentence_embedding"}:
        raise _unsupported(name, "a Dense module that is not a plain layer on the pooled embedding")
    if not (checkpoint := fetch(name, f"{folder}/model.safetensors")):
        raise _unsupported(name, f"a Dense module without {folder}/model.safetensors")
    weights = load_file(checkpoint)
    weight = weights["linear.weight"].float()
    bias = weights.get("linear.bias", torch.zeros(len(weight))).float()
    return Dense(width=len(weight), tanh=activation == "Tanh"), weight, bias


def _vocabulary(name: str, lowercase: bool) -> Tensor:
    if path := fetch(name, "tokenizer.json"):
        stored = path.read_bytes()
    else:
        from transformers import AutoTokenizer

        with quietly():
            loaded: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        # Without a vocabulary file, transformers makes a tokenizer to which every word is unknown.
        if len(loaded) <= len(loaded.all_special_tokens):
            raise PerdureError(f"The backbone {name!r} has no tokenizer. Save one beside its weights.")
        stored = loaded.backend_tokenizer.to_str().encode()
    if lowercase:
        tokenizer = Tokenizer.from_buffer(stored)
        theirs = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *theirs])
        stored = tokenizer.to_str().encode()
    return torch.frombuffer(bytearray(stored), dtype=torch.uint8)


def convert_bert(config: Config, checkpoint: Weights, tokens: Tokens) -> tuple[BertSpec, Weights]:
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
