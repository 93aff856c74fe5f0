"""A small data set in Fashion-MNIST's layout, and quick runs on it."""

import struct

import numpy as np

import perdure
from perdure.experiments.experiment import unresolved

QUICK = {
    "backbone": "small-cnn",
    "image_size": 8,
    "train.epochs": 3,
    "train.batch_size": 16,
    "train.optimiser": "adam",
    "train.lr": 0.003,
    "train.augment": "none",
    "memory.size": 30,
    "proxy.tune_epochs": 2,
    "ridge.features": 64,
    "bayes.hidden": 16,
    "bayes.samples": 4,
    "coreset.epochs": 1,
    "generator.draws": 8,
    "align.epochs": 2,
}
SETTINGS = "[set]\n" + "\n".join(
    f"{key} = {value!r}" for key, value in QUICK.items() if key.startswith(("backbone", "image_size", "train."))
)


def grid_file(folder, text, settings=SETTINGS):
    (folder / "grid.toml").write_text(f'benchmarks = "fashion-mnist-3"\n{text}\n{settings}')
    return folder / "grid.toml"


def write_fashion(folder, each=12, seed=0):
    """Each class is a pattern of its own under noise. Class k has 3 + k test images."""
    folder = folder / "fashion-mnist"
    folder.mkdir(parents=True)
    chance = np.random.default_rng(seed)
    patterns = chance.integers(200, size=(10, 4, 4)).repeat(7, 1).repeat(7, 2)
    for split, counts in (("train", each), ("t10k", 3 + np.arange(10))):
        labels = chance.permutation(np.arange(10).repeat(counts)).astype(np.uint8)
        images = (patterns[labels] + chance.integers(56, size=(len(labels), 28, 28))).astype(np.uint8)
        (folder / f"{split}-images-idx3-ubyte").write_bytes(
            struct.pack(">4I", 2051, len(labels), 28, 28) + images.tobytes()
        )
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, len(labels)) + labels.tobytes())
    return folder


def quick(recipe, out, data, benchmark="fashion-mnist-3", settings=None, **options):
    fitting = {key: value for key, value in QUICK.items() if key in unresolved(recipe).fields}
    return perdure.run(recipe, benchmark, out, data=data, settings=fitting | (settings or {}), **options)
