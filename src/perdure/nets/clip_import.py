"""Fetching a CLIP model through open_clip, and converting both of its towers to the built-in transformer."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from perdure.core.state import restore
from perdure.errors import PerdureError
from perdure.nets.clip import Clip, ClipSpec, TextTowerSpec, library
from perdure.nets.hub import Weights, fetch, fetch_json, trial_image
from perdure.nets.transformer import BlockSpec
from perdure.nets.vision import Pixels

CONFIG = "open_clip_config.json"
PLAIN = {
    "vision_cfg": {"image_size", "layers", "width", "patch_size", "head_width", "mlp_ratio", "patch_dropout"},
    "text_cfg": {"context_length", "vocab_size", "width", "heads", "layers", "mlp_ratio"},
}
RENAMES = {
    "transformer.resblocks": "blocks",
    "attn.in_proj_": "qkv.",
    "attn.out_proj": "proj",
    "mlp.c_fc": "fc1",
    "mlp.c_proj": "fc2",
    "ln_1": "norm1",
    "ln_2": "norm2",
    "ln_pre": "norm_in",
    "ln_post": "norm",
    "ln_final": "norm",
}


def is_clip(name: str) -> bool:
    """Whether open_clip's settings describe a ViT with OpenAI's kind of text tower. They then name no other model."""
    # Asking the hub for a file that a model lacks needs a connection, which another library's cached model does not.
    if "clip" not in name.lower() and not Path(name).is_dir() and fetch(name, "config.json"):
        return False
    model = fetch_json(name, CONFIG).get("model_cfg", {})
    return (
        {"embed_dim", *PLAIN} <= model.keys() <= {"embed_dim", "quick_gelu", *PLAIN}
        and all(model[tower].keys() <= keys for tower, keys in PLAIN.items())
        and isinstance(model["vision_cfg"].get("layers"), int)
    )


def clip_model(name: str, size: int | None) -> tuple[ClipSpec, Weights]:
    """`name` is a folder or a Hugging Face id."""
    folder = Path(name).is_dir()
    changed = max(file.stat().st_mtime_ns for file in Path(name).iterdir()) if folder else 0
    spec, weights = _converted(f"local-dir:{Path(name).resolve()}" if folder else f"hf-hub:{name}", size, changed)
    return spec, {key: weight.clone(memory_format=torch.contiguous_format) for key, weight in weights.items()}


@lru_cache(maxsize=1)
@torch.no_grad()
def _converted(name: str, size: int | None, changed: int) -> tuple[ClipSpec, Weights]:
    """Remembered until the files have `changed`, since every run of a grid asks again."""
    # What open_clip draws before it loads the weights must not shift the caller's random numbers.
    with torch.random.fork_rng([]):
        model = library().create_model(name, force_image_size=size, require_pretrained=True).eval()
    spec, weights = _spec(model), _weights(model.state_dict())
    with torch.device("meta"):
        ours = Clip(spec)
    weights["focus"] = torch.zeros(())
    restore(ours, weights)
    image = trial_image(spec.pixels.size)
    ids = library().tokenize(["a photo"], spec.text.context)
    pairs = (ours(image), model.encode_image(ours.normalise(image))), (ours.text(ids), model.encode_text(ids))
    if not all((found - expected).norm() < 1e-3 * expected.norm() for found, expected in pairs):
        raise PerdureError(f"The backbone {name!r} is a kind of CLIP that perdure cannot reproduce. Choose another.")
    return spec, weights


def _spec(model: Any) -> ClipSpec:
    def block(tower: Any, causal: bool) -> BlockSpec:
        first = tower.resblocks[0]
        return BlockSpec(
            width=first.mlp.c_fc.in_features,
            heads=first.attn.num_heads,
            hidden=first.mlp.c_fc.out_features,
            eps=first.ln_1.eps,
            norm_first=True,
            quick_gelu=type(first.mlp.gelu).__name__ == "QuickGELU",
            causal=causal,
        )

    visual, side = model.visual, model.visual.image_size[0]
    return ClipSpec(
        pixels=Pixels(size=side, resize=side, mean=visual.preprocess_cfg["mean"], std=visual.preprocess_cfg["std"]),
        block=block(visual.transformer, causal=False),
        depth=len(visual.transformer.resblocks),
        patch=visual.patch_size[0],
        prefix=1,
        norm_in=True,
        width=visual.proj.shape[1],
        scale=float(model.logit_scale.exp()),
        text=TextTowerSpec(
            block=block(model.transformer, causal=True),
            depth=len(model.transformer.resblocks),
            words=model.vocab_size,
            context=model.context_length,
        ),
    )


def _weights(theirs: Weights) -> Weights:
    kernel, positions = theirs["visual.conv1.weight"], theirs["visual.positional_embedding"]
    ours = {
        "prefix": theirs["visual.class_embedding"] + positions[:1],
        "positions": positions[1:],
        "embed.weight": kernel.permute(0, 2, 3, 1).flatten(1),
        "embed.bias": torch.zeros(len(kernel)),
        "project.weight": theirs["visual.proj"].T,
        "text.words": theirs["token_embedding.weight"],
        "text.positions": theirs["positional_embedding"],
        "text.project.weight": theirs["text_projection"].T,
    }
    for key, weight in theirs.items():
        name = key.removeprefix("visual.") if key.startswith("visual.") else f"text.{key}"
        if any(old in name for old in RENAMES):
            for old, new in RENAMES.items():
                name = name.replace(old, new)
            ours[name] = weight
    return ours
