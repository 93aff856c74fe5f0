"""Fetching a model from the Hugging Face hub or a folder, as a spec and its weights."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from perdure.errors import PerdureError, listing
from perdure.nets.library_vision import HubVisionSpec, image_features, reads_class_token
from perdure.nets.vision import Pixels, size_error

Weights = dict[str, Tensor]
Config = dict[str, Any]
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


def bare(name: str) -> str:
    """Without the prefix by which timm and open_clip say where a model is."""
    return re.sub("^(hf[-_]hub|local-dir):", "", name)


def is_name(name: str) -> bool:
    """Whether it has the form of a timm name or a Hugging Face id."""
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.+-]*", name))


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


def pretrained(name: str, config: Config, allowed: Collection[str]) -> Any:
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


def trial_image(side: int) -> Tensor:
    """A batch of one image of noise, on which a converted network must give its library's outputs."""
    return torch.randint(256, (1, 3, side, side), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


def vision_model(name: str, config: Config, size: int | None) -> tuple[HubVisionSpec, Weights]:
    if "vocab_size" in config and config.get("model_type") not in IMAGE_MODELS:
        raise PerdureError(f"The backbone {name!r} is not an image model, and the data is images.")
    if config.get("model_type") in ("clip", "siglip"):
        # Only the image tower of a two-tower model is wanted.
        config = config["vision_config"] | {"model_type": f"{config['model_type']}_vision_model"}
    pixels = pixels_of(name, size)
    model = pretrained(name, config, IMAGE_MODELS)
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
