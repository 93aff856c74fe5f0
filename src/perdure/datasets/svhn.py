"""Street View House Numbers (Netzer et al., 2011): the cropped digits, without the extra split."""

from pathlib import Path

import numpy as np

from perdure.datasets.dataset import Dataset, Split, checked_labels, damaged
from perdure.datasets.downloads import Download
from perdure.datasets.matlab import variables
from perdure.datasets.mnist import DIGITS
from perdure.datasets.publication import Publication, one_of

_FILES = ("train_32x32.mat", "test_32x32.mat")
_SITE = "http://ufldl.stanford.edu/housenumbers"


def _read(folder: Path) -> Dataset:
    train, test = (_split(one_of(folder, name)) for name in _FILES)
    return Dataset(DIGITS, train, test)


def _split(path: Path) -> Split:
    images, labels = variables(path, "X", "y")
    if images.ndim != 4 or images.shape[:3] != (32, 32, 3) or images.dtype != np.uint8:
        raise damaged(path, f"X is {images.dtype} {images.shape}, not uint8 (32, 32, 3, N)")
    # The files call the digit zero 10.
    digits = checked_labels(np.where(labels == 10, 0, labels).ravel(), images.shape[3], len(DIGITS), path)
    return Split(np.ascontiguousarray(images.transpose(3, 0, 1, 2)), digits)


SVHN = Publication(
    title="SVHN",
    called="svhn",
    holds=lambda folder: any((folder / name).is_file() for name in _FILES),
    read=_read,
    layouts=" and ".join(_FILES),
    home=_SITE,
    sizes=(10, 73_257, 26_032),
    downloads=(
        Download(f"{_SITE}/{_FILES[0]}", "e26dedcc434d2e4c54c9b2d4a06d8373"),
        Download(f"{_SITE}/{_FILES[1]}", "eb5a983be6a315427106f1b164d9cef3"),
    ),
)
