"""learn and predict against a plain float32 script with the same model, side by side on the same files."""

import argparse
import logging
import random
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from common import PERDURE, PLAIN, Example, batches, copy_of, examples, on_disk, seconds
from safetensors import safe_open

import perdure


def run(*command: object) -> str:
    return subprocess.run([str(word) for word in command], check=True, capture_output=True, text=True).stdout


FROZEN = {"auto.adapts": False}
"""As in the plain script."""


def compare(what: str, verb: str, batch: list[Example], model: Path, head: Path, rounds: int) -> None:
    """Each side as a whole process, and after its imports. Both load their weights inside the timing."""
    times = defaultdict(list)
    with on_disk(batch) as data:
        for _ in range(rounds):
            start = time.perf_counter()
            times["plain, Python"].append(float(run(*PLAIN, verb, data, head).split()[-1]))
            times["plain, command"].append(time.perf_counter() - start)
            with copy_of(model) as copy:
                times["perdure, command"].append(seconds(run, *PERDURE, verb, copy, data))
            with copy_of(model) as copy:
                times["perdure, Python"].append(seconds(getattr(perdure, verb), copy, data))
    for way in ("command", "Python"):
        plain, ours = times[f"plain, {way}"], times[f"perdure, {way}"]
        ratios = [theirs / mine for theirs, mine in zip(plain, ours, strict=True)]
        print(
            f"{what} ({len(batch):,} inputs), {way}: plain {statistics.median(plain):.2f} s, "
            f"perdure {statistics.median(ours):.2f} s, {statistics.median(ratios):.1f}x "
            f"({min(ratios):.1f} to {max(ratios):.1f})",
            flush=True,
        )


def accuracies(train: list[Example], test: list[Example], folder: Path) -> None:
    """The plain script's accuracy, perdure's, and perdure's head on the plain float32 features."""
    vectors = {}
    for verb, batch in (("learn", train), ("predict", test)):
        with on_disk(batch) as data:
            answers = run(*PLAIN, verb, data, folder / "whole-head", folder / "features").split()[:-1]
            if verb == "learn":
                perdure.learn(folder / "whole", data, new=True, settings=FROZEN)
            else:
                ours = perdure.evaluate(folder / "whole", data).accuracy
        with safe_open(folder / "features", "np") as file:
            vectors[verb] = file.get_tensor("features"), file.metadata()["labels"].split("\n")
    names = sorted(set(vectors["learn"][1]))
    plain = statistics.mean(names[int(k)] == label for k, label in zip(answers, vectors["predict"][1], strict=True))
    perdure.learn(folder / "vectors", *vectors["learn"], new=True)
    same_head = perdure.evaluate(folder / "vectors", *vectors["predict"]).accuracy
    print(f"test accuracy: plain {plain:.2%}, perdure {ours:.2%}, perdure's head on the plain features {same_head:.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a data set with train and test splits")
    parser.add_argument("--batches", type=int, required=True, help="a month is this share of the classes")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--most", type=int, help="time a random sample of so many where a job has more inputs")
    parser.add_argument("--accuracy", action="store_true", help="compare accuracies on all the data, and time nothing")
    options = parser.parse_args()
    logging.getLogger("perdure").setLevel(logging.ERROR)
    train, test = examples(options.data, "train"), examples(options.data, "test")
    first, second, *rest = batches(train, options.batches, 0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model, head = folder / "model", folder / "head"
        if options.accuracy:
            return accuracies(train, test, folder)
        with on_disk(first) as data:
            perdure.learn(model, data, new=True, settings=FROZEN)
        for what, verb, batch in (
            ("learn a month", "learn", second),
            ("learn all but one", "learn", [x for month in (second, *rest) for x in month]),
            ("predict one", "predict", test[:1]),
            ("predict the test split", "predict", test),
        ):
            sample = random.Random(0).sample(batch, min(options.most or len(batch), len(batch)))
            compare(what, verb, sample, model, head, options.rounds)
    return None


if __name__ == "__main__":
    main()
