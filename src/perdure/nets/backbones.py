"""Backbones by name: fetched once when a model is created, and rebuilt from the store ever after."""

import copy
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from perdure.core.net import Backbone
from perdure.core.state import restore
from perdure.errors import PerdureError, listing
from perdure.nets import custom, hub, small, text, vision
from perdure.settings.spec import Intake, Kind, Spec

DEFAULTS: dict[Kind, str] = {
    "image": "vit_small_patch14_dinov2.lvd142m",
    "text": "sentence-transformers/all-MiniLM-L6-v2",
    "vector": "identity",
}
SMALL: dict[str, Kind] = {"small-cnn": "image", "ngrams": "text", "identity": "vector", "small-mlp": "vector"}
FAMILIES: dict[str, tuple[type[Spec], Any]] = {
    "vit": (vision.VitSpec, vision.Vit),
    "timm": (vision.TimmSpec, vision.Timm),
    "hub-vision": (vision.HubVisionSpec, vision.HubVision),
    "bert": (text.BertSpec, text.Bert),
    "hub-text": (text.HubTextSpec, text.HubText),
    "small-cnn": (small.SmallSpec, small.SmallCnn),
    "ngrams": (small.SmallSpec, small.Ngrams),
    "identity": (small.SmallSpec, small.Identity),
    "small-mlp": (small.SmallSpec, small.SmallMlp),
}
MOST_CHARACTERS = 20_000


def create(backbone: str | nn.Module, kind: Kind, size: int | None) -> tuple[dict[str, Any], Backbone]:
    """A new backbone, and the description that `rebuild` takes. `size` is an image's side or a vector's length."""
    spec: Spec
    if isinstance(backbone, nn.Module):
        module = copy.deepcopy(backbone).cpu()
        spec = custom.measure(module, Intake(kind=kind, size=size or (MOST_CHARACTERS if kind == "text" else 224)))
        return spec.model_dump(), custom.wrap(spec, module)
    if backbone in SMALL:
        if SMALL[backbone] != kind:
            raise PerdureError(f"The backbone {backbone!r} takes {SMALL[backbone]}s, and the data is {kind}s.")
        description = {"family": backbone, "size": size or (MOST_CHARACTERS if kind == "text" else 16)}
        return description, FAMILIES[backbone][1](small.SmallSpec.model_validate(description))
    try:
        spec, weights = _pretrained(backbone, kind, size)
    except PerdureError:
        raise
    except Exception as error:
        # The hub, timm and transformers each have their own errors for a bad name, size or connection.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise PerdureError(
            f"Could not load the backbone {backbone!r}: {cause}\nCheck its name and the connection. "
            "`perdure list` shows backbones that need no download."
        ) from error
    description = spec.model_dump(mode="json")
    return description, rebuild(description, weights)


def _pretrained(name: str, kind: Kind, size: int | None) -> tuple[Spec, dict[str, Tensor]]:
    if kind == "vector":
        raise PerdureError(f"The backbone {name!r} does not take vectors. Use 'identity', 'small-mlp' or your own.")
    folder = Path(name).is_dir()
    name = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
    config = {}
    if folder or "/" in name or kind == "text":
        name = name if folder or "/" in name else f"sentence-transformers/{name}"
        config = hub.fetch_json(name, "config.json")
        if not config:
            raise FileNotFoundError("its config.json could not be found or fetched")
        if kind == "text":
            return hub.text_model(name, config)
        if "architecture" not in config:
            return hub.vision_model(name, size)
        name = f"{'local-dir' if folder else 'hf-hub'}:{name}"
    from perdure.nets.timm_import import timm_model

    return timm_model(name, size, config)


def rebuild(description: dict[str, Any], weights: Mapping[str, Tensor], module: nn.Module | None = None) -> Backbone:
    """A stored backbone. One made from a user's module needs a fresh instance of it, which is left untouched."""
    family = description["family"]
    if family == "custom":
        return _rebuild_custom(custom.CustomSpec.model_validate(description), weights, module)
    if module is not None:
        raise PerdureError("This model has its own backbone. Pass a module only for a model that was made with one.")
    spec_type, backbone_type = FAMILIES[family]
    # Libraries' networks compute buffers that they do not store, so only ours can skip initialisation.
    with torch.device("meta") if family in ("vit", "bert") else nullcontext():
        backbone = backbone_type(spec_type.model_validate(description))
    restore(backbone, weights)
    return backbone


def _rebuild_custom(spec: custom.CustomSpec, weights: Mapping[str, Tensor], module: nn.Module | None) -> Backbone:
    if module is None:
        raise PerdureError(
            "This model's backbone is your own module, so it opens only from Python: "
            "pass a fresh instance of that module as `backbone=`."
        )
    backbone = custom.wrap(spec, copy.deepcopy(module))
    ours, stored = ({(key, value.shape) for key, value in state.items()} for state in (backbone.state_dict(), weights))
    if differing := sorted({key.removeprefix("module.") for key, _ in ours ^ stored}):
        raise PerdureError(f"That module is not the one that this model was made with: see {listing(differing)}.")
    backbone.load_state_dict(weights)
    return backbone
