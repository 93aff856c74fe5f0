"""One batch as a model's second update and as its last, timed whole, beside the frozen recipe's second."""

import argparse
import logging
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from common import batches, examples, on_disk
from recipes import share_frozen_blocks

import perdure
from perdure import allocator
from perdure.core.net import Net
from perdure.data.probe import Probe
from perdure.nets.vision import Vit


def clocked(function: Callable, spent: list[float]) -> Callable:
    def timed(*arguments: object) -> object:
        start, result = time.process_time(), function(*arguments)
        spent.append(time.process_time() - start)
        return result

    return timed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--batches", type=int, default=40)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cache", type=Path, help="for the output of the frozen blocks, in the updates not timed")
    options = parser.parse_args()
    allocator.keep_freed_memory()
    logging.getLogger("perdure").setLevel(logging.ERROR)
    *earlier, last = batches(examples(options.data, "train", None), options.batches, 0)
    with tempfile.TemporaryDirectory() as folder, on_disk(last) as timed:
        frozen, second, late, trial = (Path(folder, name) for name in ("frozen, second", "second", "last", "trial"))
        compute = Vit.tokens
        if options.cache:
            share_frozen_blocks(options.cache)
        for place, batch in enumerate(earlier):
            with on_disk(batch) as data:
                perdure.learn(late, data, new=not place, force=True)
                if not place:
                    perdure.learn(frozen, data, new=True, force=True, settings={"auto.adapts": False})
                    shutil.copytree(late, second)
        Vit.tokens = compute

        seconds: dict[Path, list[tuple[float, float]]] = {model: [] for model in (frozen, second, late)}
        frozen_blocks: list[float] = []
        held_out: list[float] = []
        Vit.tokens = clocked(Vit.tokens, frozen_blocks)
        Probe.spool, all_features = clocked(Probe.spool, held_out), Net.all_features

        def features(net: Net, some: object) -> object:
            """Only held-out examples are encoded whole. The frozen blocks' part in that belongs to the batch."""
            before, found = sum(frozen_blocks), clocked(all_features, held_out)(net, some)
            held_out[-1] -= sum(frozen_blocks) - before
            return found

        Net.all_features = features
        for model in [*seconds] * options.rounds:
            shutil.copytree(model, trial)
            held_out.clear()
            start = time.process_time()
            perdure.learn(trial, timed, force=True)
            seconds[model].append((time.process_time() - start, sum(held_out)))
            shutil.rmtree(trial)
    for model, rounds in seconds.items():
        whole, probe = (statistics.median(column) for column in zip(*rounds, strict=True))
        print(f"{model.name}: {whole:.1f} core-seconds for {len(last)} images, {probe:.1f} of them on the probe")


if __name__ == "__main__":
    main()
