"""Recipes side by side on one stream of batches, each learned from files through `learn`, in several class orders."""

import argparse
import hashlib
import logging
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from common import Example, batches, examples, on_disk

import perdure
from perdure import allocator
from perdure.nets.vision import Vit
from perdure.store.store import Store


def share_frozen_blocks(folder: Path) -> None:
    """Let all runs take from one folder what the blocks before a ViT's last make of an image. Times then omit those."""
    compute = Vit.tokens
    folder.mkdir(parents=True, exist_ok=True)

    def tokens(vit: Vit, images: torch.Tensor, start: int) -> torch.Tensor:
        assert start == len(vit.blocks) - 1, "only the last block may be trained"
        weights, found = vit.blocks[start - 1].fc1.bias.detach().numpy().tobytes(), []
        for image in images:
            file = folder / f"{hashlib.sha1(weights + image.numpy().tobytes()).hexdigest()}.npy"
            if not file.exists():
                with tempfile.NamedTemporaryFile(dir=folder, delete=False) as part:
                    np.save(part, compute(vit, image[None], start)[0].detach().half().numpy())
                Path(part.name).replace(file)
            found.append(torch.from_numpy(np.load(file)))
        return torch.stack(found).float()

    Vit.tokens = tokens


def first_of_each(split: list[Example], most: int | None) -> list[Example]:
    seen = defaultdict(list)
    for example in split:
        seen[example.label].append(example)
    return split if most is None else [example for each in seen.values() for example in each[:most]]


def one_stream(row: str, months: list[Path], test: Path, seed: int) -> dict[str, float]:
    """A refused update is counted, and then forced, so that every recipe ends with all the classes."""
    recipe, *words = row.split(",")
    settings = dict(word.split("=") for word in words) | {"seed": seed}
    with tempfile.TemporaryDirectory() as folder:
        model, seconds, results = Path(folder, "model"), [], []
        for month in months:
            first, start = {"new": True, "recipe": recipe, "settings": settings}, time.process_time()
            results.append(perdure.learn(model, month, force=True, **({} if results else first)))
            seconds.append(time.process_time() - start)
            logging.getLogger("choices").info("%s", "; ".join([*results[-1].choices, *results[-1].reasons]))
            perdure.prune(model, keep=1)
        score, store = perdure.evaluate(model, test), Store(model)
        files = store.version().files
        served = sum(len(store.read(name)) for name in (files.backbone, files.top, files.head) if name)
        return {
            "accuracy %": 100 * score.accuracy,
            "refused": sum(result.forced for result in results),
            "calibration error %": 100 * score.calibration_error,
            "marked unknown %": 100 * score.false_alarms,
            "core-seconds an update": statistics.mean(seconds[1:] or seconds),
            "last update / second": seconds[-1] / seconds[:2][-1],
            "served MB": served / 1e6,
            "stored MB": store.size() / 1e6,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a data set with train and test splits")
    parser.add_argument("rows", nargs="+", metavar="RECIPE[,KEY=VALUE]...")
    parser.add_argument("--batches", type=int, required=True)
    parser.add_argument("--orders", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--score-on", choices=["all", "third", "rest"], default="all", help="of the test split's rows")
    parser.add_argument("--per-class", type=int, nargs=2, default=[None, None], metavar=("TRAIN", "TEST"))
    parser.add_argument("--label-column")
    parser.add_argument("--cache", type=Path, help="a folder for the output of a ViT's frozen blocks")
    parser.add_argument("--choices", action="store_true", help="print what each update chose")
    options = parser.parse_args()
    allocator.keep_freed_memory()
    logging.basicConfig(format="  %(message)s")
    logging.getLogger("perdure").setLevel(logging.ERROR)
    logging.getLogger("choices").setLevel(logging.INFO if options.choices else logging.ERROR)
    if options.cache:
        share_frozen_blocks(options.cache)
    train, test = (
        first_of_each(examples(options.data, split, options.label_column), most)
        for split, most in zip(("train", "test"), options.per_class, strict=True)
    )
    test = {"all": test, "third": test[::3], "rest": [x for row, x in enumerate(test) if row % 3]}[options.score_on]
    with ExitStack() as stack:
        scored = stack.enter_context(on_disk(test))
        streams = {
            order: [stack.enter_context(on_disk(month)) for month in batches(train, options.batches, order)]
            for order in options.orders
        }
        for row in options.rows:
            runs = [one_stream(row, months, scored, order) for order, months in streams.items()]
            each = ", ".join(f"{run['accuracy %']:.2f}" for run in runs)
            means = (f"{name} {statistics.mean(run[name] for run in runs):.2f}" for name in runs[0])
            print(f"{row}: {each}; {'; '.join(means)}", flush=True)


if __name__ == "__main__":
    main()
