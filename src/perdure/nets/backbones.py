"""Backbones by name: fetched once when a model is created, and rebuilt from the store ever after."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from perdure.core.net import Backbone
from perdure.core.state import restore
from perdure.errors import PerdureError, listing
from perdure.nets import (
    clip,
    clip_import,
    custom,
    headless,
    hub,
    library_vision,
    scratch,
    small,
    text,
    text_import,
    vision,
)
from perdure.settings.spec import Intake, Kind, Spec

DEFAULTS: dict[Kind, str] = {
    "image": "vit_small_patch14_dinov2.lvd142m",
    "text": "sentence-transformers/all-MiniLM-L6-v2",
    "vector": "identity",
}
SMALL: dict[str, Kind] = {"small-cnn": "image", "ngrams": "text", "identity": "vector", "small-mlp": "vector"}
SMALL |= dict.fromkeys(scratch.NETWORKS, "image")
FAMILIES: dict[str, tuple[type[Spec], Any]] = {
    "vit": (vision.VitSpec, vision.Vit),
    "clip": (clip.ClipSpec, clip.Clip),
    "timm": (library_vision.TimmSpec, library_vision.Timm),
    "hub-vision": (library_vision.HubVisionSpec, library_vision.HubVision),
    "hub-classifier": (headless.HeadlessSpec, headless.Headless),
    "bert": (text.BertSpec, text.Bert),
    "hub-text": (text.HubTextSpec, text.HubText),
    "small-cnn": (small.SmallSpec, small.SmallCnn),
    "ngrams": (small.SmallSpec, small.Ngrams),
    "identity": (small.SmallSpec, small.Identity),
    "small-mlp": (small.SmallSpec, small.SmallMlp),
    **dict.fromkeys(scratch.NETWORKS, (scratch.ScratchSpec, scratch.Scratch)),
}
MOST_CHARACTERS = 20_000
SMALLEST_SIZE = 2


def create(backbone: str | nn.Module, kind: Kind, size: int | None) -> tuple[dict[str, Any], Backbone]:
    """A new backbone, and the description that `rebuild` takes. `size` is an image's side or a vector's length."""
    _check_size(kind, size)
    if isinstance(backbone, nn.Module):
        module = custom.adopt(backbone)
        own = custom.measure(module, Intake(kind=kind, size=size or (MOST_CHARACTERS if kind == "text" else 224)))
        return own.model_dump(), custom.wrap(own, module)
    if not isinstance(backbone, str | Path) or not (name := str(backbone)):
        raise PerdureError(f"A backbone is a name, a folder or an instance of torch.nn.Module, not {backbone!r}.")
    if name in SMALL:
        if SMALL[name] != kind:
            raise PerdureError(f"The backbone {name!r} takes {SMALL[name]}s, and the data is {kind}s.")
        usual = MOST_CHARACTERS if kind == "text" else 32 if name in scratch.NETWORKS else 16
        description, (spec_type, backbone_type) = {"family": name, "size": size or usual}, FAMILIES[name]
        return description, backbone_type(spec_type.model_validate(description))
    try:
        spec, weights = _pretrained(name, kind, size)
        description = spec.model_dump(mode="json")
        return description, build(description, weights)
    except PerdureError:
        raise
    except Exception as error:
        # The hub, timm and transformers each have their own errors for a bad name, size or connection.
        sized = f" with image_size={size}" if kind == "image" and size else ""
        raise PerdureError(
            f"Could not load the backbone {name!r}{sized}: {cause_of(error)}\nCheck its name and the connection. "
            "`perdure list` shows backbones that need no download."
        ) from error


def _check_size(kind: Kind, size: int | None) -> None:
    if kind == "image" and size is not None and not SMALLEST_SIZE <= size <= vision.LARGEST_SIZE:
        raise PerdureError(f"image_size must be from {SMALLEST_SIZE} to {vision.LARGEST_SIZE} pixels, not {size}.")
    if (kind == "vector" and size is None) or (size is not None and size < 1):
        raise PerdureError(f"The length of a {kind} must be at least 1, not {size}.")


def cause_of(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    if isinstance(error, KeyError):
        return f"{error} is missing"
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _pretrained(name: str, kind: Kind, size: int | None) -> tuple[Spec, dict[str, Tensor]]:
    if kind == "vector":
        raise PerdureError(f"The backbone {name!r} does not take vectors. Use 'identity', 'small-mlp' or your own.")
    name = hub.bare(name)
    folder = Path(name).expanduser().is_dir()
    if folder:
        name = str(Path(name).expanduser())
    elif not hub.is_name(name):
        raise PerdureError(f"The backbone {name!r} is neither a folder nor the name of a model.")
    if kind == "image" and (folder or "/" in name) and clip_import.is_clip(name):
        return clip_import.clip_model(name, size)
    config: dict[str, Any] = {}
    if folder or "/" in name or kind == "text":
        name, config = _locate(name) if folder or "/" in name else _locate_text(name)
        if config.get("quantization_config"):
            raise PerdureError(f"The backbone {name!r} is quantised. Use the model that it was made from.")
        if kind == "text":
            return text_import.text_model(name, config)
        if "architecture" not in config:
            return hub.vision_model(name, config, size)
        name = f"{'local-dir' if folder else 'hf-hub'}:{name}"
    from perdure.nets.timm_import import timm_model

    return timm_model(name, size, config)


def _locate(name: str) -> tuple[str, dict[str, Any]]:
    if config := hub.fetch_json(name, "config.json"):
        return name, config
    if Path(name).is_dir():
        raise PerdureError(f"The folder {name!r} is not a backbone: it has no config.json.")
    raise FileNotFoundError("there is no such folder, and no such model with a config.json on Hugging Face")


def _locate_text(name: str) -> tuple[str, dict[str, Any]]:
    """A name with no owner is one of sentence-transformers' models, or one of the hub's oldest, such as BERT."""
    with suppress(OSError):
        return _locate(f"sentence-transformers/{name}")
    import timm

    if timm.is_model(name):
        raise PerdureError(f"The backbone {name!r} is not a text encoder, and the data is texts.")
    return _locate(name)


def rebuild(description: dict[str, Any], weights: Mapping[str, Tensor], module: nn.Module | None = None) -> Backbone:
    """A stored backbone, which takes over `weights`. No description can make this read, fetch or run anything else.

    One made from a user's module needs a fresh instance of it, which is left untouched.
    """
    try:
        if description["family"] == "custom":
            return _rebuild_custom(custom.CustomSpec.model_validate(description), weights, module)
        if module is not None:
            raise PerdureError(
                "This model has its own backbone. Pass a module only for a model that was made with one."
            )
        return build(description, weights)
    except PerdureError:
        raise
    except Exception as error:
        raise PerdureError(
            f"The stored backbone cannot be rebuilt: {cause_of(error)}\n"
            "The model is damaged, or was made with another version of perdure, timm or transformers."
        ) from error


def build(description: dict[str, Any], weights: Mapping[str, Tensor]) -> Backbone:
    if (family := description["family"]) not in FAMILIES:
        raise ValueError(f"its family {family!r} is unknown")
    spec_type, backbone_type = FAMILIES[family]
    spec = spec_type.model_validate(description)
    # Libraries' networks compute buffers that they do not store, so only ours can skip initialisation.
    with _blank() if family in ("vit", "clip", "bert") else nullcontext():
        backbone = backbone_type(spec)
    slots = backbone.state_dict()
    if misfits := [key for key in slots if key in weights and not _fits(weights[key], slots[key])]:
        raise ValueError(f"the weights {listing(misfits)} have the wrong shape or type")
    restore(backbone, weights)
    return backbone


class _Undrawn(TorchFunctionMode):
    """Skips `torch.nn.init`. To draw numbers on the meta device, torch imports SymPy, which takes a second."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        skipped = getattr(func, "__module__", None) == nn.init.__name__
        return kwargs["tensor"] if skipped else func(*args, **(kwargs or {}))


@contextmanager
def _blank() -> Iterator[None]:
    """Inside, layers are made with shapes and no values."""
    with torch.device("meta"), _Undrawn():
        yield


def _fits(tensor: Tensor, slot: Tensor) -> bool:
    """An empty dimension, such as a vocabulary's, takes any length."""
    alike = tensor.dtype == slot.dtype and tensor.ndim == slot.ndim
    return alike and all(wanted in (0, found) for wanted, found in zip(slot.shape, tensor.shape, strict=True))


def _rebuild_custom(spec: custom.CustomSpec, weights: Mapping[str, Tensor], module: nn.Module | None) -> Backbone:
    if not isinstance(module, nn.Module):
        raise PerdureError(
            "This model's backbone is your own module, so it opens only from Python: "
            "pass a fresh instance of that module as `backbone=`."
        )
    module = custom.adopt(module)
    if any(map(nn.parameter.is_lazy, module.state_dict(keep_vars=True).values())):
        custom.measure(module, spec.intake)
    backbone = custom.wrap(spec, module)
    ours, stored = ({(key, value.shape) for key, value in state.items()} for state in (backbone.state_dict(), weights))
    if differing := sorted({key.removeprefix("module.") for key, _ in ours ^ stored}):
        raise PerdureError(f"That module is not the one that this model was made with: see {listing(differing)}.")
    backbone.load_state_dict(weights)
    return backbone
