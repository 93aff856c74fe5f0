"""notMNIST (Bulatov, 2011), in its small version: the letters A to J in many fonts.

It has no official split. Here every tenth readable image of a letter, from the first in name order, is a test image.
"""

from pathlib import Path

import numpy as np

from perdure.datasets.class_folders import images_in
from perdure.datasets.dataset import Dataset, Split, joined
from perdure.datasets.downloads import Download
from perdure.datasets.pixels import pixels
from perdure.datasets.publication import Publication
from perdure.errors import PerdureError, listing
from perdure.progress import note

_LETTERS = tuple("ABCDEFGHIJ")
_TEST_EVERY = 10
# The published folders have a few broken files. More than this in one letter means a bad copy.
_MOST_BROKEN = 5
_ARCHIVE = "http://yaroslavvb.com/upload/notMNIST/notMNIST_small.tar.gz"


def _read(folder: Path) -> Dataset:
    train, test = [], []
    for label, letter in enumerate(_LETTERS):
        images = _readable(folder / letter)
        labels = np.full(len(images), label, np.int64)
        held = np.arange(len(images)) % _TEST_EVERY == 0
        train.append(Split(images[~held], labels[~held]))
        test.append(Split(images[held], labels[held]))
    return Dataset(_LETTERS, joined(train), joined(test))


def _readable(folder: Path) -> np.ndarray:
    if not folder.is_dir():
        raise PerdureError(f"{folder} is missing. Copy or unpack the whole data set again.")
    images, broken = [], []
    for path in images_in(folder):
        try:
            images.append(pixels(path, 28, 1))
        except PerdureError:
            broken.append(path.name)
    if len(broken) > _MOST_BROKEN or not images:
        raise PerdureError(f"{folder} holds damaged images: {listing(broken)}. Copy or unpack the data set again.")
    if broken:
        note(f"Skipped {listing(broken)} in {folder}: notMNIST is published with a few broken files.")
    return np.stack(images)


NOTMNIST = Publication(
    title="notMNIST",
    called="notmnist(?!large)",
    holds=lambda folder: sum((folder / letter).is_dir() for letter in _LETTERS) > len(_LETTERS) // 2,
    read=_read,
    layouts="notMNIST_small, with the folders A to J",
    home=_ARCHIVE,
    sizes=None,
    downloads=(Download(_ARCHIVE),),
)
