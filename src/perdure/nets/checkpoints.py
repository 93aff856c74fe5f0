"""A classifier of timm or transformers, taken apart into a backbone, a linear head and its class names."""

import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from perdure.core.net import Backbone
from perdure.errors import PerdureError, listing, suggestion
from perdure.nets import backbones, headless, hub, text_import
from perdure.nets.text import Dense
from perdure.nets.vision import ImageBackbone
from perdure.settings.spec import Spec

NECKS = {
    **dict.fromkeys(("bert", "ernie", "mobilebert"), ("{base}.pooler.dense", "tanh")),
    **dict.fromkeys(hub.OFFSET_POSITIONS, ("classifier.dense", "tanh")),
    **dict.fromkeys(("deberta", "deberta-v2"), ("pooler.dense", "gelu")),
    "albert": ("{base}.pooler", "tanh"),
    "distilbert": ("pre_classifier", "relu"),
    "electra": ("classifier.dense", "gelu"),
    "modernbert": ("head.dense", "gelu"),
}
"""The layer between a text encoder's first token and its head, and what follows it. A decoder has none."""
TRIAL_TEXT = "where is my card"


class Checkpoint(NamedTuple):
    description: dict[str, Any]
    backbone: Backbone
    weight: Tensor
    """(classes, width)"""
    bias: Tensor
    names: Sequence[str]
    """As the checkpoint spells them, in output order. Some may be blank or alike."""


class _Parts(NamedTuple):
    spec: Spec
    weights: hub.Weights
    weight: Tensor
    bias: Tensor
    names: Sequence[str]
    logits: Callable[[Tensor], Tensor]
    """The library's own, for token ids or normalised images."""


@torch.no_grad()
def read(name: str) -> Checkpoint:
    """`name` is a folder, a Hugging Face id or a timm name. The parts are checked against the library's own logits."""
    try:
        parts = _parts(name)
        description = parts.spec.model_dump(mode="json")
        backbone = backbones.build(description, parts.weights).eval()
        # A backbone may give more features than the head took. They come last.
        weight = F.pad(parts.weight, (0, backbone.width - parts.weight.shape[1]))
        inputs, as_theirs = _trial(backbone)
        ours, theirs = F.linear(backbone(inputs), weight, parts.bias), parts.logits(as_theirs)
    except PerdureError:
        raise
    except Exception as error:  # the hub, timm and transformers each have their own
        raise PerdureError(
            f"Could not load the checkpoint {name!r}: {backbones.cause_of(error)}\n"
            "Check its name, its files and the connection."
        ) from error
    if ours.shape != theirs.shape or not (ours - theirs).norm() <= 1e-3 * theirs.norm():
        raise _no_plain_head(name)
    if len(parts.names) != len(weight):
        raise PerdureError(f"The checkpoint {name!r} has {len(weight)} outputs and names {len(parts.names)} classes.")
    return Checkpoint(description, backbone, weight, parts.bias, parts.names)


def _trial(backbone: Backbone) -> tuple[Tensor, Tensor]:
    """One input, as the backbone takes it and as the library does."""
    if not isinstance(backbone, ImageBackbone):
        return (ids := backbone.collate([TRIAL_TEXT])), ids.long()
    return (image := hub.trial_image(backbone.pixels.size)), backbone.normalise(image)


def _parts(given: str) -> _Parts:
    name = _located(given)
    if not (config := hub.fetch_json(name, "config.json")):
        raise PerdureError(
            f"The checkpoint {given!r} has no config.json. Give a folder that save_pretrained or timm's save_for_hf "
            "wrote, or a Hugging Face id."
        )
    if not any(hub.fetch(name, file) for file in ("model.safetensors", "model.safetensors.index.json")):
        raise PerdureError(
            f"The checkpoint {given!r} has no model.safetensors, and perdure never opens a pickled file. "
            "Save it again as safetensors."
        )
    if config.get("quantization_config"):
        raise PerdureError(f"The checkpoint {given!r} is quantised. Use the model that it was made from.")
    if "architecture" in config:
        return _of_timm(name, config)
    made_as = " ".join(config.get("architectures") or ())
    if not re.search("For(Image|Sequence)Classification", made_as):
        raise _no_classifier(name)
    if config.get("problem_type") in ("regression", "multi_label_classification"):
        raise PerdureError(f"The checkpoint {given!r} is for {config['problem_type']}, not for one class an input.")
    return (_of_images if "Image" in made_as else _of_texts)(name, config)


def _located(name: str) -> str:
    """A folder's path, or an id on the hub."""
    name = hub.bare(name)
    if (path := Path(name).expanduser()).is_dir():
        return str(path)
    if path.exists():
        raise PerdureError(f"The checkpoint {name!r} is a file. Give the folder that holds it and its config.json.")
    if not hub.is_name(name):
        raise PerdureError(f"The checkpoint {name!r} is neither a folder nor the name of a model.")
    if "/" in name:
        return name
    import timm

    if name in timm.list_pretrained() or timm.is_model_pretrained(name):
        return str(timm.get_pretrained_cfg(name).hf_hub_id)  # type: ignore[union-attr]
    raise PerdureError(
        f"The checkpoint {name!r} is neither a folder nor a timm name.{suggestion(name, timm.list_pretrained())} "
        "A Hugging Face id has the form owner/name."
    )


def _of_timm(name: str, config: hub.Config) -> _Parts:
    import timm

    from perdure.nets.timm_import import timm_model

    source = f"{'local-dir' if Path(name).is_dir() else 'hf-hub'}:{name}"
    # This comes first, since it refuses arguments that would make timm load something else.
    spec, weights = timm_model(source, config.get("pretrained_cfg", config)["input_size"][-1], config)
    model: Any = timm.create_model(source, pretrained=True).eval()
    head = _rows(name, model.get_classifier())
    names = config.get("label_names") or config.get("labels")
    if isinstance(names, dict):
        names = [names.get(str(place), "") for place in range(model.num_classes)]
    if not names and (subset := timm.data.infer_imagenet_subset(model)):
        names = list(map(timm.data.ImageNetInfo(subset).index_to_description, range(model.num_classes)))
    return _Parts(spec, weights, *head, names or [""] * model.num_classes, model)


def _of_images(name: str, config: hub.Config) -> _Parts:
    from transformers import AutoModelForImageClassification

    model, names = _loaded(AutoModelForImageClassification, name, config, headless.ARCHITECTURES)
    head = getattr(model, "classifier", None)
    weight, bias = _rows(name, head[-1] if isinstance(head, nn.Sequential) else head)
    spec = headless.HeadlessSpec(pixels=hub.pixels_of(name, None), width=weight.shape[1], config=hub.config_of(model))
    weights = {key: x for key, x in hub.prefixed(model).items() if not key.startswith("model.classifier.")}
    return _Parts(spec, weights, weight, bias, names, lambda images: model(pixel_values=images).logits)


def _of_texts(name: str, config: hub.Config) -> _Parts:
    from transformers import AutoModelForSequenceClassification

    model, names = _loaded(AutoModelForSequenceClassification, name, config, hub.TEXT_MODELS)
    spec, weights = text_import.text_model(name, config)
    layers, architecture = dict(model.named_modules()), config["model_type"]
    last = next(path for path in ("classifier.out_proj", "classifier", "score") if path in layers)
    weight, bias = _rows(name, layers[last])
    pooling, dense, norm = "first" if architecture in NECKS else "last", [], layers.get("head.norm")
    if architecture == "modernbert" and model.config.classifier_pooling == "mean":
        pooling = "mean"
    path, activation = NECKS.get(architecture, ("", ""))
    if path and (neck := layers.get(path.format(base=model.base_model_prefix))):
        weights["dense.0.weight"], weights["dense.0.bias"] = _rows(name, neck)
        after = {"tanh": True} if activation == "tanh" else {"tanh": False, "rectifier": activation}
        dense = [Dense.model_validate({"width": neck.out_features, "norm": norm and norm.eps} | after)]
    if norm:
        # The norm's scale and shift fold into the head.
        weight, bias = weight * norm.weight, bias if norm.bias is None else bias + weight @ norm.bias
    tokens = spec.tokens.model_copy(update={"pooling": pooling, "dense": tuple(dense)})
    return _Parts(spec.model_copy(update={"tokens": tokens}), weights, weight, bias, names, lambda x: model(x).logits)


def _loaded(auto: Any, name: str, config: hub.Config, allowed: Collection[str]) -> tuple[Any, list[str]]:
    """A classifier of transformers, and its class names. Those of two classes may never have been written."""
    names, parsed = config.get("id2label") or {"0": "", "1": ""}, hub.parsed_config(config, allowed)
    parsed.num_labels = len(names)
    with hub.quietly():
        model, loading = auto.from_pretrained(
            name, config=parsed, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
        )
    if missing := loading["missing_keys"]:
        raise PerdureError(f"The checkpoint {name!r} lacks the weights {listing(sorted(missing))}.")
    return model.eval(), [names.get(str(place), "") for place in range(len(names))]


def _rows(name: str, layer: object) -> tuple[Tensor, Tensor]:
    if isinstance(layer, nn.Identity):
        raise _no_classifier(name)
    if not isinstance(layer, nn.Linear | nn.Conv2d):
        raise _no_plain_head(name)
    weight = layer.weight.detach().flatten(1)
    if len(weight) < 2:
        raise PerdureError(f"The checkpoint {name!r} has one output, and a classifier has one for each class.")
    return weight, torch.zeros(len(weight)) if layer.bias is None else layer.bias.detach()


def _no_classifier(name: str) -> PerdureError:
    return PerdureError(
        f"The checkpoint {name!r} is not a classifier of images or texts. To build on its features, "
        "give it as --backbone in place of --from."
    )


def _no_plain_head(name: str) -> PerdureError:
    return PerdureError(
        f"The checkpoint {name!r} does not end in one linear layer that perdure can take over, so its answers cannot "
        "be kept. With examples of every class, it can still be the --backbone."
    )
