"""MNIST (LeCun, Cortes and Burges) and Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017): IDX files, or Parquet."""

import gzip
import math
import zlib
from functools import partial
from pathlib import Path

import numpy as np

from perdure.data.files import reason
from perdure.datasets import shards
from perdure.datasets.dataset import Dataset, Split, checked_labels, damaged
from perdure.datasets.downloads import Download
from perdure.datasets.publication import Publication, one_of
from perdure.errors import PerdureError, listing
from perdure.files.atomic import explained

DIGITS = tuple("0123456789")
_CLASSES = {
    "MNIST": DIGITS,
    "Fashion-MNIST": (
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ),
}
# The two sets share their file names and shapes, but each one's training labels begin in their own way.
_FIRST_LABELS = {(5, 0, 4, 1, 9, 2, 1, 3, 1, 4): "MNIST", (9, 0, 0, 3, 0, 2, 7, 2, 5, 5): "Fashion-MNIST"}
_FILES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
_LAYOUTS = f"{_FILES[0]} and its three companions (gzipped or not), or Parquet files with `image` and `label`"
_SIDE = 28


def _holds(folder: Path) -> bool:
    return _has_idx(folder) or shards.has_columns(folder, "image", "label")


def _read(title: str, folder: Path) -> Dataset:
    classes = _CLASSES[title]
    if _has_idx(folder):
        paths = [one_of(folder, *_spellings(name)) for name in _FILES]
        train, test = _split(*paths[:2]), _split(*paths[2:])
    else:
        names = shards.class_names(folder, "label")
        # Hugging Face spells the first class "T - shirt / top".
        if [name.replace(" ", "").lower() for name in names] != [name.replace(" ", "").lower() for name in classes]:
            raise PerdureError(f"{folder} is not {title}: its classes are {listing(names)}. Name {title}'s folder.")
        train, test = (shards.read_split(folder, split, ("image", "label"), _SIDE, 1) for split in ("train", "test"))
    if (found := _FIRST_LABELS.get(tuple(train.labels[:10].tolist()), title)) != title:
        raise PerdureError(f"{folder} holds {found}, not {title}; their files share names. Name {title}'s folder.")
    return Dataset(classes, train, test)


def _spellings(name: str) -> list[str]:
    # Some unpacking programs restore the name that MNIST's gzip headers record, which has a dot.
    return [spelling + suffix for spelling in (name, name.replace("-idx", ".idx")) for suffix in ("", ".gz")]


def _has_idx(folder: Path) -> bool:
    return any((folder / spelling).is_file() for name in _FILES for spelling in _spellings(name))


def _split(images_path: Path, labels_path: Path) -> Split:
    images = _idx(images_path, 3)
    if images.shape[1:] != (_SIDE, _SIDE):
        raise damaged(images_path, f"its images are {images.shape[2]} x {images.shape[1]}, not {_SIDE} x {_SIDE}")
    return Split(images[..., None], checked_labels(_idx(labels_path, 1), len(images), len(DIGITS), labels_path))


def _idx(path: Path, dimensions: int) -> np.ndarray:
    with explained(f"read {path}", "Check its permissions."):
        content = path.read_bytes()
    # Browsers unpack a download and keep its name, so the name is no guide.
    if content.startswith(b"\x1f\x8b"):
        try:
            content = gzip.decompress(content)
        except (OSError, EOFError, zlib.error) as error:
            raise damaged(path, reason(error)) from error
    start = 4 + 4 * dimensions
    if len(content) < start or content[:4] != bytes((0, 0, 8, dimensions)):
        raise damaged(path, f"it does not begin as an IDX file of {'labels' if dimensions == 1 else 'images'} does")
    shape = np.frombuffer(content[4:start], ">u4").tolist()
    if len(content) - start != math.prod(shape):
        raise damaged(path, f"it has {len(content) - start:,} bytes of data, not {math.prod(shape):,}")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape).copy()


def _downloads(site: str, *sums: str) -> tuple[Download, ...]:
    return tuple(Download(f"{site}/{name}.gz", md5) for name, md5 in zip(_FILES, sums, strict=True))


MNIST = Publication(
    title="MNIST",
    called="mnist(?!.*fashion)",
    rivals=".*fashion|([fkeq]|not|kuzushiji)mnist",
    holds=_holds,
    read=partial(_read, "MNIST"),
    layouts=_LAYOUTS,
    home="https://huggingface.co/datasets/ylecun/mnist",
    sizes=(10, 60_000, 10_000),
    downloads=_downloads(
        "https://ossci-datasets.s3.amazonaws.com/mnist",
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    ),
)
FASHION_MNIST = Publication(
    title="Fashion-MNIST",
    called="fashion(mnist|$)|fmnist|mnistfashion",
    rivals="([keq]|not|kuzushiji)?mnist(?!.*fashion)",
    holds=_holds,
    read=partial(_read, "Fashion-MNIST"),
    layouts=_LAYOUTS,
    home="https://github.com/zalandoresearch/fashion-mnist",
    sizes=(10, 60_000, 10_000),
    downloads=_downloads(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bef4ecab320f06d8554ea6380940ec79",
        "bb300cfdad3c16e7a12a480ee83cd310",
    ),
)
