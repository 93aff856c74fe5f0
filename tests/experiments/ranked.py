"""Runs that a test does alone, and that torchrun does again as two processes: `-m experiments.ranked OUT DATA`."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from unittest import mock

from api.journeys import run
from experiments.sets import quick

from perdure.experiments import run as running
from perdure.experiments.course import Course
from perdure.files import atomic
from perdure.methods.adaptive import adapting
from perdure.nets.small import SmallCnn
from perdure.nets.vision import Vit

PLAIN = {"optimiser": "sgd", "lr": 0.003, "epochs": 2, "precision": "float32"}
"""Adam would turn the rounding noise of a gradient near zero into a whole step."""
NORMED = {"backbone": "convnet-slim", "image_size": 16, "augment": "crop-flip"}
VIT = {"backbone": "vit", "image_size": 16, "held_out": 2, "precision": "float32", "epochs": 2}
"""The backbone is a folder in the current one."""
CASES = {
    "fisher": ("ewc", PLAIN),
    "subspaces": ("gpm", PLAIN),
    "statistics": ("lda", {"held_out": 2}),
    "default": ("auto", {"held_out": 2}),
    "memory": ("der++", PLAIN | NORMED),
    "inputs": ("owm", PLAIN),
    "adapted": ("auto", VIT),
    "adapted once": ("ranpac", VIT),
}


def do(case, out, data):
    """Returns how many rows this process passed through the backbone."""
    recipe, settings = CASES[case]
    network = Vit if settings is VIT else SmallCnn
    with (
        mock.patch.object(SmallCnn, "chunk", 8),
        mock.patch.object(adapting, "CHUNK", 4),
        mock.patch.object(network, "forward", autospec=True, side_effect=network.forward) as forward,
    ):
        quick(recipe, out, data, "fashion-mnist-2", settings)
    # The readings of auto's summaries have at most two tokens. They are not examples, and every process makes them.
    return sum(len(call.args[1]) for call in forward.call_args_list if call.args[1].shape[1] > 2)


def stop_in_the_last_epoch(case, out, data):
    watch = Course.watch

    def watch_or_stop(course, task, stage, epoch):
        if (task.index, epoch) == (1, 2):
            raise KeyboardInterrupt
        return watch(course, task, stage, epoch)

    with (
        mock.patch.object(Course, "watch", watch_or_stop),
        mock.patch.multiple(running, SECONDS_BETWEEN_CHECKPOINTS=0, WORK_PER_SAVE=0),
        suppress(KeyboardInterrupt),
    ):
        do(case, out, data)


def main(out, data):
    def command(recipe, *more):
        return run("run", recipe, "fashion-mnist-2", "--out", out / recipe, "--data", data, *more)

    with mock.patch.object(atomic, "write", side_effect=atomic.write) as write, mock.patch("time.sleep"):
        found = {"rows": {case: do(case, out / case, data) for case in CASES}}
        stop_in_the_last_epoch("memory", out / "broken", data)
        found["resumed"] = (out / "broken/checkpoint.safetensors").exists()
        do("memory", out / "broken", data)
        found |= {
            "command": command("naive", "--set", "epochs=1", "--set", "backbone=grey-mlp-100", "--json"),
            "refused": command("magmax"),
        }
    writes = sum(call.args[0].suffix != ".tokens" for call in write.call_args_list)
    (out / f"{os.environ['RANK']}.json").write_text(json.dumps(found | {"writes": writes}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
