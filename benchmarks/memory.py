"""Peak memory of learn and predict as the number of images grows. The images are generated. Linux only."""

import argparse
import tempfile
from pathlib import Path

from common import PERDURE
from generated import write_images
from usage import usage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[3000, 12_000])
    parser.add_argument("--backbone", default="vit_small_patch14_dinov2.lvd142m")
    options = parser.parse_args()
    for count in options.counts:
        with tempfile.TemporaryDirectory() as name:
            model, images = Path(name, "model"), Path(name, "images")
            write_images(images, count)
            settings = ("--backbone", options.backbone, "--set", "auto.adapts=false", "--set", "ridge.features=4096")
            learning = usage(*PERDURE, "learn", model, images, "--new", *settings).mebibytes
            predicting = usage(*PERDURE, "predict", model, images).mebibytes
            print(f"{count:,} images: learn {learning:.0f} MiB, predict {predicting:.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
