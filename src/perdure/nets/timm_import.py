"""Fetching a timm model, as a spec and its weights. A plain ViT is converted to the built-in one."""

from typing import Any

import timm
import torch
from timm.models.vision_transformer import VisionTransformer

from perdure.core.state import restore
from perdure.errors import PerdureError, listing, suggestion
from perdure.nets.hub import Weights, prefixed, trial_image
from perdure.nets.library_vision import TimmSpec, shape_arguments
from perdure.nets.transformer import BlockSpec
from perdure.nets.vision import Pixels, Vit, VitSpec, size_error

LARGEST_NATIVE_SIZE = 384
"""A ViT published at a higher resolution, as DINOv2 is at 518, runs at 224 unless told otherwise."""


def timm_model(name: str, size: int | None, config: dict[str, Any]) -> tuple[VitSpec | TimmSpec, Weights]:
    """`name` is as timm takes it, and `config` is the hub's config.json when the name points there."""
    architecture = config.get("architecture", name.partition(".")[0])
    if not timm.is_model(architecture):
        hint = suggestion(name, timm.list_pretrained())
        raise PerdureError(f"There is no backbone {name!r} in timm.{hint} `perdure list` shows the built-in ones.")
    published = config.get("pretrained_cfg", config) or _published(name)
    native = published["input_size"][-1]
    size = size or (224 if native > LARGEST_NATIVE_SIZE and architecture.startswith("vit_") else native)
    arguments = {
        key: value for key, value in shape_arguments(config.get("model_args", {})).items() if key != "num_classes"
    }
    if published.get("fixed_input_size"):
        arguments["img_size"] = size
    model = timm.create_model(name, pretrained=True, num_classes=0, **arguments).eval()
    resize = int(size / min(1, published.get("crop_pct") or 1))
    pixels = Pixels(size=size, resize=resize, mean=published["mean"], std=published["std"])
    return describe(model, pixels, architecture, arguments)


def _published(name: str) -> dict[str, Any]:
    architecture, _, tag = name.partition(".")
    trained = timm.list_pretrained(f"{architecture}.*")
    if name not in trained and (tag or not timm.is_model_pretrained(architecture)):
        others = f" It has {listing(trained)}." if trained else ""
        raise PerdureError(f"timm has no pretrained weights for {name!r}.{others}")
    return timm.get_pretrained_cfg(name).to_dict()  # type: ignore[union-attr]


@torch.no_grad()
def describe(
    model: Any, pixels: Pixels, architecture: str, arguments: dict[str, Any]
) -> tuple[VitSpec | TimmSpec, Weights]:
    image = trial_image(pixels.size)
    mean, std = torch.tensor([pixels.mean, pixels.std])[..., None, None]
    try:
        expected = model((image / 255 - mean) / std)
    except (RuntimeError, AssertionError, ValueError) as error:
        raise size_error(architecture, pixels.size, error) from error
    if converted := _convert_vit(model, pixels):
        # timm's ViT has dozens of options. Comparing outputs covers them all, and those of later releases.
        with torch.device("meta"):
            vit = Vit(converted[0])
        restore(vit, converted[1])
        if (vit(image) - expected).norm() < 1e-3 * expected.norm():
            # DINOv2 trains its patch tokens too, and they hold detail that its class token drops.
            return converted[0].model_copy(update={"patch_mean": "dinov2" in architecture}), converted[1]
    spec = TimmSpec(pixels=pixels, width=expected.shape[1], architecture=architecture, arguments=arguments)
    return spec, prefixed(model)


def _convert_vit(model: Any, pixels: Pixels) -> tuple[VitSpec, Weights] | None:
    theirs = model.state_dict()
    needed = {"cls_token", "pos_embed", "patch_embed.proj.weight", "norm.bias"}
    needed |= {f"blocks.0.{layer}.bias" for layer in ("attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2", "norm1")}
    plain = type(model) is VisionTransformer
    if not plain or not needed <= theirs.keys():
        return None
    width, hidden = theirs["blocks.0.mlp.fc2.weight"].shape
    if theirs["blocks.0.mlp.fc1.weight"].shape != (hidden, width):
        return None
    prefix = torch.cat([theirs[key][0] for key in ("cls_token", "reg_token") if key in theirs])
    positions = theirs["pos_embed"][0]
    if not model.no_embed_class:
        prefix, positions = prefix + positions[: len(prefix)], positions[len(prefix) :]
    kernel = theirs["patch_embed.proj.weight"]
    if len(positions) != (pixels.size // kernel.shape[-1]) ** 2:
        return None
    block = BlockSpec(
        width=width,
        heads=model.blocks[0].attn.num_heads,
        hidden=hidden,
        eps=model.norm.eps,
        norm_first=True,
        layer_scale="blocks.0.ls1.gamma" in theirs,
    )
    spec = VitSpec(
        pixels=pixels,
        block=block,
        depth=len(model.blocks),
        patch=kernel.shape[-1],
        prefix=len(prefix),
        norm_in="norm_pre.weight" in theirs,
    )
    ours = {
        "focus": torch.zeros(()),
        "prefix": prefix,
        "positions": positions,
        "embed.weight": kernel.permute(0, 2, 3, 1).flatten(1),
        "embed.bias": theirs.get("patch_embed.proj.bias", torch.zeros(width)),
    }
    renames = {"attn.": "", "mlp.": "", "ls1.gamma": "scale1", "ls2.gamma": "scale2", "norm_pre.": "norm_in."}
    for key, value in theirs.items():
        if key.startswith(("blocks.", "norm")):
            for old, new in renames.items():
                key = key.replace(old, new)
            ours[key] = value
    with torch.device("meta"):
        wanted, found = ({key: value.shape for key, value in state.items()} for state in (Vit(spec).state_dict(), ours))
    return (spec, ours) if wanted == found else None
