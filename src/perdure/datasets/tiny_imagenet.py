"""TinyImageNet (Stanford's CS231n): 200 classes at 64 px. Its test labels are not public, so `val` is the test set."""

from pathlib import Path

from perdure.datasets.class_folders import as_files, by_folder, in_memory
from perdure.datasets.dataset import Dataset
from perdure.datasets.downloads import Download
from perdure.datasets.label_files import listed
from perdure.datasets.publication import Publication, one_of
from perdure.datasets.synsets import readable, synset_folders

_SIDE = 64
_ARCHIVE = "http://cs231n.stanford.edu/tiny-imagenet-200.zip"


def is_tiny(folder: Path) -> bool:
    return (folder / "wnids.txt").is_file() or (folder / "val" / "val_annotations.txt").is_file()


def _read(folder: Path) -> Dataset:
    val = folder / "val"
    # Many projects sort the validation images into class folders, in place.
    sorted_out = synset_folders(val) or synset_folders(val / "images")
    test = by_folder(sorted_out) if sorted_out else listed(val, one_of(val, "val_annotations.txt"))
    train = by_folder(synset_folders(folder / "train"))
    synsets = sorted({*train, *test})
    splits = as_files(train, synsets, folder / "train"), as_files(test, synsets, val)
    return Dataset(readable(synsets), in_memory(splits[0], _SIDE), in_memory(splits[1], _SIDE))


TINY_IMAGENET = Publication(
    title="TinyImageNet",
    called="tinyimagenet",
    holds=is_tiny,
    read=_read,
    layouts="tiny-imagenet-200, with wnids.txt, train and val/val_annotations.txt",
    home=_ARCHIVE,
    sizes=(200, 100_000, 10_000),
    downloads=(Download(_ARCHIVE),),
)
