"""What an adopted classifier's classes keep, and what new ones get.

    python benchmarks/adopting.py DATA/banking77 WORK [--split validation]

Of each class's training examples, half teach the checkpoint or make the new batch, a fifth are old examples that a
user might find, and the rest are for choosing settings. Each input is encoded once, by the adopted backbone, and
`learn` then gets the features. WORK keeps the checkpoint and the features.
"""

import argparse
import logging
import random
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import deployed
import numpy as np
from common import Example, examples

import perdure
from perdure.core.net import Net
from perdure.data.intake import expand, reduce
from perdure.nets import backbones, checkpoints
from perdure.nets.heads import Linear


class Case(NamedTuple):
    label_column: str | None
    new: int
    """How many classes the checkpoint lacks."""
    most: int
    """How many training examples of a class are used, for all purposes."""


CASES = {"banking77": Case(None, 17, 200), "cifar100": Case("fine_label", 20, 80)}


def by_class(some: list[Example], most: int) -> dict[str, list[Example]]:
    random.Random(0).shuffle(some)
    classes = defaultdict(list)
    for example in some:
        classes[example.label].append(example)
    return {name: classes[name][:most] for name in sorted(classes)}


def share(classes: dict[str, list[Example]], names: list[str], start: float, end: float) -> list[Example]:
    return [x for name in names for x in classes[name][int(start * len(classes[name])) : int(end * len(classes[name]))]]


class Encoded(NamedTuple):
    features: np.ndarray
    labels: np.ndarray

    def some(self, names: list[str], each: int | None = None, seed: int = 0) -> Encoded:
        order = np.random.default_rng(seed).permutation(len(self.labels))
        rows = np.concatenate([order[self.labels[order] == name][:each] for name in names])
        return Encoded(self.features[rows], self.labels[rows])


def encoded(found: checkpoints.Checkpoint, some: list[Example], file: Path) -> Encoded:
    if not file.exists():
        backbone, encode = found.backbone, Net(found.backbone, Linear(1), precision="float32").encoder()
        items = [expand(reduce(content, backbone.intake), backbone.intake) for content, _ in some]
        chunks = (items[start : start + backbone.chunk] for start in range(0, len(items), backbone.chunk))
        np.save(file, np.concatenate([encode(backbone.collate(chunk)) for chunk in chunks]))
    return Encoded(np.load(file), np.array([label for _, label in some]))


def trial(batch: Encoded, holdout: Encoded | None, old: Encoded, new: Encoded, seed: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        model, given = Path(folder, "model"), dict(zip(("holdout", "holdout_labels"), holdout or (), strict=False))
        result = perdure.learn(model, *batch, new=True, checkpoint="it", settings={"seed": seed}, force=True, **given)
        kept, gained = perdure.evaluate(model, *old), perdure.evaluate(model, *new)
        return [kept.accuracy, gained.accuracy, kept.false_alarms, kept.calibration_error, result.forced]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"a folder called {' or '.join(CASES)}")
    parser.add_argument("work", type=Path)
    parser.add_argument("--split", choices=("validation", "test"), default="test")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    logging.getLogger("perdure").setLevel(logging.ERROR)
    case, folder = CASES[options.data.name], options.work / options.data.name
    classes = by_class(examples(options.data, "train", case.label_column), case.most)
    new = sorted(random.Random(0).sample(list(classes), case.new))
    old = [name for name in classes if name not in new]
    if not folder.exists():
        taught = share(classes, old, 0, 0.5)
        (deployed.of_texts if isinstance(taught[0].content, str) else deployed.of_images)(taught, folder)
    found = checkpoints.read(str(folder))
    parts = {"batch": share(classes, new, 0, 0.5), "found": share(classes, old, 0.5, 0.7)}
    parts[options.split] = share(classes, old + new, 0.7, 1)
    if options.split == "test":
        parts["test"] = share(by_class(examples(options.data, "test", case.label_column), 40), old + new, 0, 1)
    batch, spare, scored = (encoded(found, some, folder / f"{name}.npy") for name, some in parts.items())

    before = scored.some(old)
    logits = before.features @ found.weight.numpy().T + found.bias.numpy()
    print(f"The checkpoint scores {np.mean(np.array(found.names)[logits.argmax(1)] == before.labels):.1%}.")
    print("new classes | old examples | old | new | old marked unknown | old calibration error | refused")
    description, identity = backbones.create("identity", "vector", found.backbone.width)
    on_features = found._replace(description=description, backbone=identity)
    # A lone class's result depends on which it is, so each has a turn.
    for count, seeds in ((case.new, options.seeds), (1, case.new)):
        results = defaultdict(list)
        for seed in range(seeds):
            names = (new[seed:] + new[:seed])[:count]
            plain = batch.some(names)
            mixed = Encoded(*map(np.concatenate, zip(plain, spare.some(old, 15, seed), strict=True)))
            ways = {
                "none": (plain, None),
                "5 as holdout": (plain, spare.some(old, 5, seed)),
                "15 in the batch": (mixed, None),
            }
            with mock.patch.object(checkpoints, "read", return_value=on_features):
                for way, data in ways.items():
                    results[way].append(trial(*data, before, scored.some(names), seed))
        for way, rows in results.items():
            *figures, refused = np.array(rows).T
            cells = (f"{100 * x.mean():.1f} ± {100 * x.std(ddof=1):.1f}" for x in figures)
            print(count, way, *cells, f"{refused.sum():.0f} of {seeds}", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
