"""ILSVRC 2012 (Russakovsky et al., 2015), whole or its first 100 sorted synsets. `val` is the test set."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from perdure.datasets.class_folders import as_files, by_folder
from perdure.datasets.dataset import Dataset
from perdure.datasets.label_files import ilsvrc_labels
from perdure.datasets.publication import Publication
from perdure.datasets.synsets import ilsvrc_synsets, readable, synset_folders
from perdure.datasets.tiny_imagenet import is_tiny
from perdure.errors import PerdureError, listing


def _part(folder: Path, split: str) -> Path:
    """A split's folder, which unpacking programs name after its archive."""
    unpacked = folder / f"ILSVRC2012_img_{split}"
    return unpacked if unpacked.is_dir() and not (folder / split).is_dir() else folder / split


def _holds(folder: Path) -> bool:
    return not is_tiny(folder) and bool(synset_folders(_part(folder, "train")))


def _read(count: int, folder: Path) -> Dataset:
    train, val = _part(folder, "train"), _part(folder, "val")
    folders = synset_folders(train)[:count]
    synsets = [path.name for path in folders]
    _check_classes(synsets, count, train)
    if not val.is_dir():
        raise PerdureError(f"{val} is missing. Unpack ILSVRC2012_img_val.tar into it.")
    sorted_out = synset_folders(val)
    test = by_folder(path for path in sorted_out if path.name in synsets) if sorted_out else ilsvrc_labels(val)
    return Dataset(readable(synsets), as_files(by_folder(folders), synsets, train), as_files(test, synsets, val))


def _check_classes(synsets: list[str], count: int, train: Path) -> None:
    """Several subsets go by the name ImageNet-100, and figures on one say little about another."""
    published = ilsvrc_synsets()
    if (missing := sorted(set(published[:count]) - set(synsets))) and len(set(synsets) & set(published)) >= 100:
        raise PerdureError(
            f"{train} lacks {listing(missing, 3)} of ILSVRC 2012's first {count:,} sorted synsets, so it is another "
            "subset or an incomplete copy. Name a folder with the whole of ILSVRC 2012."
        )


IMAGENET1000 = Publication(
    title="ImageNet-1000",
    called="(imagenet|ilsvrc)(1k|1000|2012|objectlocalizationchallenge)?$",
    rivals="(mini|tiny)imagenet",
    holds=_holds,
    read=partial(_read, 1000),
    layouts="train/ with class folders such as n01440764, and val/ (unpack the tar files, and those inside them)",
    home="https://image-net.org",
    sizes=(1000, 1_281_167, 50_000),
    unpacks=False,
)
IMAGENET100 = replace(
    IMAGENET1000,
    title="ImageNet-100",
    called=f"imagenet100$|{IMAGENET1000.called}",
    read=partial(_read, 100),
    sizes=None,
)
