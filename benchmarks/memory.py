"""Peak memory of learn and predict as the number of images grows. The images are generated. Linux only."""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import PERDURE
from PIL import Image


def write_images(folder: Path, count: int, classes: int = 10) -> None:
    """Distinct 256-pixel JPEGs: a pattern for each class, under noise."""
    chance = np.random.default_rng(0)
    patterns = chance.integers(192, size=(classes, 8, 8, 3), dtype=np.uint8)
    for index in range(count):
        pixels = patterns[index % classes] + chance.integers(64, size=(8, 8, 3), dtype=np.uint8)
        (folder / str(index % classes)).mkdir(exist_ok=True, parents=True)
        Image.fromarray(pixels).resize((256, 256)).save(folder / str(index % classes) / f"{index}.jpg")


def peak_megabytes(*arguments: object) -> float:
    process = subprocess.Popen([*PERDURE, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"perdure {arguments[0]} failed")
    return usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[3000, 12_000])
    parser.add_argument("--backbone", default="vit_small_patch14_dinov2.lvd142m")
    options = parser.parse_args()
    for count in options.counts:
        with tempfile.TemporaryDirectory() as name:
            model, images = Path(name, "model"), Path(name, "images")
            write_images(images, count)
            learning = peak_megabytes("learn", model, images, "--new", "--backbone", options.backbone)
            predicting = peak_megabytes("predict", model, images)
            print(f"{count:,} images: learn {learning:.0f} MiB, predict {predicting:.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
