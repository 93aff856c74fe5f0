"""What the benchmarks share: a data set as the files that a user would have, and the command as a user runs it."""

import csv
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from perdure.data.read import read_labelled

PERDURE = (sys.executable, "-m", "perdure")
PLAIN = (sys.executable, str(Path(__file__).with_name("plain.py")))
OFFLINE = ("env", "HF_HUB_OFFLINE=1")
"""Before a peer whose model is already cached, so that its time holds no request to the hub."""


class Example(NamedTuple):
    content: str | bytes
    """A text, or an image file's bytes."""
    label: str


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def examples(data: Path, split: Literal["train", "test"], label_column: str | None = None) -> list[Example]:
    records = read_labelled(data, split=split, label_column=label_column).records()
    return [Example(r.content.read_bytes() if isinstance(r.content, Path) else r.content, r.label) for r in records]


def batches(train: list[Example], count: int, order: int) -> list[list[Example]]:
    """Class k goes to batch k mod `count`. Order 0 takes the classes by name; any other is a shuffle's seed."""
    names = sorted({example.label for example in train})
    if order:
        random.Random(order).shuffle(names)
    return [[example for example in train if example.label in names[start::count]] for start in range(count)]


@contextmanager
def on_disk(batch: Iterable[Example]) -> Iterator[Path]:
    """The examples as class folders or a CSV file, deleted afterwards."""
    batch = list(batch)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if isinstance(batch[0].content, str):
            with (folder / "batch.csv").open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([("text", "label"), *batch])
            yield folder / "batch.csv"
            return
        for index, (content, label) in enumerate(batch):
            (folder / label).mkdir(exist_ok=True)
            suffix = "png" if content[1:4] == b"PNG" else "jpg"
            (folder / label / f"{index:06}.{suffix}").write_bytes(content)
        yield folder


def perdure(*arguments: object) -> dict[str, Any]:
    """Run the command in a process of its own, and return its JSON."""
    done = subprocess.run([*PERDURE, *map(str, arguments), "--json"], capture_output=True, text=True, check=False)
    if done.returncode not in (0, 3):
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout)


def learn(model: Path, batch: Iterable[Example], *first_options: str) -> dict[str, Any]:
    """One month: write the batch, learn it, delete it."""
    with on_disk(batch) as data:
        return perdure("learn", model, data, *(() if model.exists() else ("--new", *first_options)))


@contextmanager
def copy_of(model: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield shutil.copytree(model, Path(folder, "model"))
