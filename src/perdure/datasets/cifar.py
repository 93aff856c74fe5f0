"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009): the binary version, the python version, or Parquet."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from perdure.datasets import shards
from perdure.datasets.dataset import Dataset, Split, checked_labels, damaged, joined
from perdure.datasets.downloads import Download
from perdure.datasets.listings import lines
from perdure.datasets.publication import Publication, one_of
from perdure.datasets.python_batches import Batch
from perdure.errors import PerdureError, listing
from perdure.files.atomic import explained

_SIDE = 32
_BYTES = 3 * _SIDE * _SIDE
_SITE = "https://www.cs.toronto.edu/~kriz"
_TEN = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_TEN_FILES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")


def _holds_ten(folder: Path) -> bool:
    return _has_batches(folder, _TEN_FILES) or shards.has_columns(folder, "img", "label")


def _read_ten(folder: Path) -> Dataset:
    if _has_batches(folder, _TEN_FILES):
        *train, test = (Split(*_batch(folder, name, {"labels": len(_TEN)})) for name in _TEN_FILES)
        return Dataset(_TEN, joined(train), test)
    if (names := shards.class_names(folder, "label")) != _TEN:
        raise PerdureError(f"{folder} is not CIFAR-10: its classes are {listing(names)}. Name CIFAR-10's folder.")
    return Dataset(_TEN, *_from_shards(folder, "label"))


def _holds_hundred(folder: Path) -> bool:
    return _has_batches(folder, ("train", "test")) or shards.has_columns(folder, "img", "fine_label")


def _read_hundred(folder: Path) -> Dataset:
    if _has_batches(folder, ("train", "test")):
        classes = _fine_names(folder)
        counts = {"coarse_labels": 20, "fine_labels": len(classes)}
        parts = [_batch(folder, name, counts) for name in ("train", "test")]
        train, test = (Split(images, fine) for images, _, fine in parts)
        coarse = [part[1] for part in parts]
    else:
        classes = shards.class_names(folder, "fine_label")
        coarse = [shards.read_labels(folder, split, "coarse_label") for split in ("train", "test")]
        train, test = _from_shards(folder, "fine_label")
    if len(set(classes)) < len(classes):
        raise damaged(folder, "two classes have the same name")
    groups = _superclasses(np.concatenate([train.labels, test.labels]), np.concatenate(coarse), folder)
    return Dataset(classes, train, test, groups)


def _superclasses(fine: np.ndarray, coarse: np.ndarray, folder: Path) -> tuple[tuple[int, ...], ...]:
    groups = tuple(tuple(np.unique(fine[coarse == group]).tolist()) for group in np.unique(coarse))
    if sum(map(len, groups)) != len(np.unique(fine)):
        raise damaged(folder, "a class lies in two superclasses")
    return groups


def _from_shards(folder: Path, column: str) -> tuple[Split, Split]:
    train, test = (shards.read_split(folder, split, ("img", column), _SIDE, 3) for split in ("train", "test"))
    return train, test


def _has_batches(folder: Path, names: Sequence[str]) -> bool:
    return any((folder / f"{name}{suffix}").is_file() for name in names for suffix in ("", ".bin"))


def _fine_names(folder: Path) -> tuple[str, ...]:
    key = "fine_label_names"
    path = one_of(folder, f"{key}.txt" if _is_binary(folder) else "meta")
    names = tuple(Batch(path).listed(key, str) if path.name == "meta" else lines(path).values())
    if len(names) != 100:
        raise damaged(path, f"it names {len(names)} classes, not 100")
    return names


def _is_binary(folder: Path) -> bool:
    return any((folder / f"{name}.bin").is_file() for name in ("train", "test", *_TEN_FILES))


def _batch(folder: Path, name: str, counts: dict[str, int]) -> list[np.ndarray]:
    """The images, then each kind of label. `counts` gives each kind's classes, in the order of a binary record."""
    path = one_of(folder, f"{name}.bin" if _is_binary(folder) else name)
    labels: Sequence[np.ndarray | list[int]]
    if path.suffix == ".bin":
        with explained(f"read {path}", "Check its permissions."):
            content = np.fromfile(path, np.uint8)
        width = len(counts) + _BYTES
        if content.size % width:
            raise damaged(path, f"its {content.size:,} bytes are not whole records of {width:,}")
        records = content.reshape(-1, width)
        rows, labels = records[:, len(counts) :], list(records[:, : len(counts)].T)
    else:
        batch = Batch(path)
        rows, labels = batch.rows(_BYTES), [batch.listed(key, int) for key in counts]
    # A row holds the red plane, then the green, then the blue.
    images = np.ascontiguousarray(rows.reshape(-1, 3, _SIDE, _SIDE).transpose(0, 2, 3, 1))
    return [images, *(checked_labels(v, len(rows), n, path) for v, n in zip(labels, counts.values(), strict=True))]


CIFAR10 = Publication(
    title="CIFAR-10",
    called="cifar($|10(?!0))",
    holds=_holds_ten,
    read=_read_ten,
    layouts="data_batch_1 to test_batch (the python or binary version), or Parquet files with `img` and `label`",
    home=f"{_SITE}/cifar.html",
    sizes=(10, 50_000, 10_000),
    downloads=(Download(f"{_SITE}/cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a"),),
)
CIFAR100 = Publication(
    title="CIFAR-100",
    called="cifar($|100)",
    holds=_holds_hundred,
    read=_read_hundred,
    layouts="train, test and meta (the python version), train.bin and test.bin, or Parquet files with `fine_label`",
    home=f"{_SITE}/cifar.html",
    sizes=(100, 50_000, 10_000),
    downloads=(Download(f"{_SITE}/cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85"),),
)
