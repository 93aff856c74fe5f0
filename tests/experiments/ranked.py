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
from perdure.nets.small import SmallCnn

PLAIN = {"optimiser": "sgd", "lr": 0.003, "epochs": 2, "precision": "float32"}
"""Adam would turn the rounding noise of a gradient near zero into a whole step."""
NORMED = {"backbone": "convnet-slim", "image_size": 16, "augment": "crop-flip"}
CASES = {
    "fisher": ("ewc", PLAIN),
    "subspaces": ("gpm", PLAIN),
    "statistics": ("lda", {"held_out": 2}),
    "default": ("auto", {"held_out": 2}),
    "memory": ("der++", PLAIN | NORMED),
    "inputs": ("owm", PLAIN),
}


def do(case, out, data):
    """Returns how many rows this process passed through a small-cnn."""
    recipe, settings = CASES[case]
    with (
        mock.patch.object(SmallCnn, "chunk", 8),
        mock.patch.object(SmallCnn, "forward", autospec=True, side_effect=SmallCnn.forward) as forward,
    ):
        quick(recipe, out, data, "fashion-mnist-2", settings)
    return sum(len(call.args[1]) for call in forward.call_args_list)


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
    (out / f"{os.environ['RANK']}.json").write_text(json.dumps(found | {"writes": write.call_count}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
