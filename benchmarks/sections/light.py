"""The commands that compute nothing. The target is 4x the time of importing NumPy."""

import shutil
import sys

import numpy as np
from common import PERDURE

import perdure
from sections.bench import Bench
from sections.starts import against


def measure(bench: Bench) -> None:
    model, matrix = shutil.copytree(bench.model("image"), bench.fresh()), bench.fresh("matrix.csv")
    perdure.rename_class(model, perdure.classes(model)[0], "renamed")
    np.savetxt(matrix, np.random.default_rng(0).random((20, 20)), delimiter=",")
    rounds = bench.sized(1, 7, 21)
    against(
        {
            "import numpy": [(sys.executable, "-c", "import numpy")] * rounds,
            "--help": [(*PERDURE, "--help")] * rounds,
            "log": [(*PERDURE, "log", model)] * rounds,
            # Each must move the model, or it would check no file.
            "rollback": [(*PERDURE, "rollback", model, 1 + turn % 2) for turn in range(rounds)],
            "audit of a matrix": [(*PERDURE, "audit", matrix)] * rounds,
        }
    )
