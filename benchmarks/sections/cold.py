"""predict on one image, from a cold start. The target is half the time of a minimal timm script."""

import sys
from pathlib import Path

from common import OFFLINE, PERDURE

from sections.bench import Bench
from sections.starts import against


def measure(bench: Bench) -> None:
    image, rounds = next(bench.inputs("image", 1).glob("*/*")), bench.sized(1, 3, 9)
    commands = {
        "a minimal timm script": (*OFFLINE, sys.executable, Path(__file__).parents[1] / "plain_once.py", image),
        "perdure predict": (*PERDURE, "predict", bench.model("image"), image),
        "import torch": (sys.executable, "-c", "import torch"),
    }
    against({name: [words] * rounds for name, words in commands.items()})
