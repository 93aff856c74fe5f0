"""MiniImageNet (Vinyals et al., 2016; the lists of Ravi and Larochelle, 2017): 100 classes at 84 px.

It is published for few-shot learning, split by class. Here those splits are pooled, and the last sixth of each class
in name order is the test set: 500 and 100 images. A copy whose train and test share their classes keeps its own split.
"""

from collections import defaultdict
from pathlib import Path

from perdure.datasets.class_folders import ByClass, as_files, by_folder, in_memory
from perdure.datasets.dataset import Dataset
from perdure.datasets.label_files import listed
from perdure.datasets.publication import Publication, one_of
from perdure.datasets.synsets import readable, synset_folders
from perdure.datasets.tiny_imagenet import is_tiny
from perdure.errors import PerdureError

_SIDE = 84
_CLASSES = 100
_TEST_EVERY = 6
_SPLITS = ("train", "val", "test")


def _class_folders(folder: Path) -> dict[str, list[Path]]:
    return {part: found for part in (".", "images", *_SPLITS) if (found := synset_folders(folder / part))}


def _holds(folder: Path) -> bool:
    return not is_tiny(folder) and (bool(_class_folders(folder)) or _has_lists(folder))


def _has_lists(folder: Path) -> bool:
    return (folder / "images").is_dir() and any((folder / f"{split}.csv").is_file() for split in _SPLITS)


def _read(folder: Path) -> Dataset:
    parts = _class_folders(folder)
    if (count := len({path.name for folders in parts.values() for path in folders})) > _CLASSES:
        raise PerdureError(f"{folder} holds {count:,} classes, not MiniImageNet's {_CLASSES}. Name that set's folder.")
    files = {part: by_folder(folders) for part, folders in parts.items()}
    if not files:
        files = {"images": listed(folder / "images", *(one_of(folder, f"{split}.csv") for split in _SPLITS))}
    held = "test" if "test" in files else "val"
    train: ByClass = files.get("train", {})
    test: ByClass = files.get(held, {})
    if not train.keys() & test.keys():
        train, test = _divided(list(files.values()))
    synsets = sorted({*train, *test})
    splits = [as_files(part, synsets, folder) for part in (train, test)]
    return Dataset(
        readable(synsets), in_memory(splits[0], _SIDE, resize=True), in_memory(splits[1], _SIDE, resize=True)
    )


def _divided(parts: list[ByClass]) -> tuple[ByClass, ByClass]:
    pooled: dict[str, list[Path]] = defaultdict(list)
    for part in parts:
        for synset, paths in part.items():
            pooled[synset] += paths
    train, test = {}, {}
    for synset, paths in pooled.items():
        cut = len(paths) - max(1, len(paths) // _TEST_EVERY)
        train[synset], test[synset] = paths[:cut], paths[cut:]
    return train, test


MINI_IMAGENET = Publication(
    title="MiniImageNet",
    called="miniimagenet",
    rivals="(tiny)?imagenet|ilsvrc",
    holds=_holds,
    read=_read,
    layouts="images/ with train.csv, val.csv and test.csv, or class folders such as n01532829",
    home="https://image-net.org, with the lists at https://github.com/twitter-research/meta-learning-lstm",
    sizes=(_CLASSES, 50_000, 10_000),
)
