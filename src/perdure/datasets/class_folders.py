"""Sets whose images are files, listed class by class."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from perdure.data.files import has_image_suffix, walk
from perdure.datasets.dataset import Split
from perdure.datasets.pixels import stacked
from perdure.errors import PerdureError

ByClass = Mapping[str, Sequence[Path]]


def images_in(folder: Path) -> list[Path]:
    """The images at any depth, in the order of their names."""
    if not (images := [path for path in walk(folder) if has_image_suffix(path.name)]):
        raise PerdureError(f"{folder} holds no images. Copy or unpack the whole data set again.")
    return images


def by_folder(folders: Iterable[Path]) -> dict[str, list[Path]]:
    return {folder.name: images_in(folder) for folder in folders}


def as_files(files: ByClass, classes: Sequence[str], where: Path) -> Split:
    """The images of these classes, labelled by position. Each class must have some."""
    for name in classes:
        if not files.get(name):
            raise PerdureError(f"{where} has no images of the class {name}. Copy or unpack the whole data set again.")
    labels = np.repeat(np.arange(len(classes), dtype=np.int64), [len(files[name]) for name in classes])
    return Split([path for name in classes for path in files[name]], labels)


def in_memory(split: Split, side: int, *, resize: bool = False) -> Split:
    return Split(stacked(list(split.images), side, 3, resize=resize), split.labels)
