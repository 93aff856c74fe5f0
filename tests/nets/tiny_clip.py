"""A random CLIP of a few blocks, saved as open_clip publishes one, and nets on it."""

import json

import open_clip
import safetensors.torch
import torch

from perdure.core.task import Examples, Task
from perdure.engine.learner import Learner
from perdure.methods import registry

MODEL = {
    "embed_dim": 12,
    "quick_gelu": True,
    "vision_cfg": {"image_size": 16, "layers": 3, "width": 16, "head_width": 8, "patch_size": 4},
    "text_cfg": {"context_length": 20, "vocab_size": 49408, "width": 8, "heads": 2, "layers": 2},
}


def write_clip(folder, seed=0, mean=0.5):
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(seed)
        model = open_clip.CLIP(**MODEL)
        for weight in model.parameters():  # biases start at 0 and norms at 1, which would hide a lost one
            weight += 0.1 * torch.randn_like(weight)
    folder.mkdir(parents=True)
    config = {"model_cfg": MODEL, "preprocess_cfg": {"mean": [mean] * 3, "std": [0.25] * 3}}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    safetensors.torch.save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    return folder


def images(count, seed=0, size=16):
    return torch.randint(256, (count, 3, size, size), generator=torch.Generator().manual_seed(seed), dtype=torch.uint8)


def learner(clip, method="cmm", **settings):
    values = {"method": method, "backbone": str(clip), "epochs": 2, "batch_size": 6, "train.lr": 1e-3} | settings
    return Learner.create(registry.resolve(values), "image", None, None, torch.device("cpu"))


def task(index, count=12):
    """Three new classes."""
    train = Examples(images(count, index), 3 * index + torch.arange(count) % 3)
    names = tuple(f"thing {3 * index + place}" for place in range(3))
    return Task(index, names, train, train.take(torch.arange(0)), known=3 * index)
