"""The label files of the ImageNet family, which say which class each file of a flat folder shows."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from perdure.datasets.archives import is_archive, unpacked
from perdure.datasets.class_folders import images_in
from perdure.datasets.dataset import damaged
from perdure.datasets.listings import lines
from perdure.datasets.matlab import variables
from perdure.datasets.publication import one_of
from perdure.datasets.synsets import SYNSET
from perdure.errors import PerdureError, listing

_KAGGLE = "LOC_val_solution.csv"
_DEVKIT = "ILSVRC2012_devkit_t12"
_TRUTH = "ILSVRC2012_validation_ground_truth.txt"
# Every such file has an image's name, a separator and a synset; some have boxes after that.
_ROW = re.compile(rf"\"?([^\s,;\"]+)[\s,;\"]+({SYNSET.pattern})\b")


def listed(folder: Path, *paths: Path) -> dict[str, list[Path]]:
    """The images of the folder, by the synsets that these files list for them."""
    return _grouped([row for path in paths for row in _rows(path)], folder, paths)


def _rows(path: Path) -> list[tuple[str, str]]:
    rows = []
    for position, (number, line) in enumerate(lines(path).items()):
        if row := _ROW.match(line):
            rows.append((row[1], row[2]))
        elif line.strip(",;\t") and (position or SYNSET.search(line)):  # the first line may be a header
            raise damaged(path, f"line {number} does not begin with an image's name and a synset")
    return rows


def ilsvrc_labels(folder: Path) -> dict[str, list[Path]]:
    """The images of a flat `val` folder, by Kaggle's or the devkit's labels."""
    # Kaggle's file lies three folders above the one with train and val.
    for place in folder.absolute().parents[:4]:
        if (place / _KAGGLE).is_file():
            return listed(folder, place / _KAGGLE)
        for data in (place, place / _DEVKIT / "data", place / "devkit" / "data"):
            if (data / _TRUTH).is_file():
                return _from_devkit(data, folder)
        if is_archive(archive := place / f"{_DEVKIT}.tar.gz"):
            return _from_devkit(unpacked(archive) / _DEVKIT / "data", folder)
    raise PerdureError(
        f"{folder} has no class folders, and no labels lie beside it. Put {_DEVKIT} (or its .tar.gz) or Kaggle's "
        f"{_KAGGLE} in {folder.parent}."
    )


def _from_devkit(data: Path, folder: Path) -> dict[str, list[Path]]:
    """The devkit's class numbers follow no order of the synsets: only its meta.mat tells which is which."""
    meta, truth = one_of(data, "meta.mat"), one_of(data, _TRUTH)
    try:
        synsets = {
            str(int(row["ILSVRC2012_ID"].item())): row["WNID"].item() for row in variables(meta, "synsets")[0].flat
        }
    except (IndexError, ValueError) as error:
        raise damaged(meta, "it does not list the synsets of ILSVRC 2012") from error
    rows = []
    for position, (number, line) in enumerate(lines(truth).items(), 1):
        if line not in synsets:
            raise damaged(truth, f"line {number} is not a class number of {meta.name}")
        rows.append((f"ILSVRC2012_val_{position:08}", synsets[line]))
    return _grouped(rows, folder, [truth])


def _grouped(rows: Iterable[tuple[str, str]], folder: Path, sources: Iterable[Path]) -> dict[str, list[Path]]:
    """The list and the folder must agree both ways, since either may have been cut short."""
    # Kaggle and the devkit leave out the suffix.
    unlisted = {path.stem: path for path in images_in(folder)}
    where, advice = " or ".join(map(str, sources)), "Copy or unpack the whole data set again."
    files = defaultdict(list)
    for name, synset in sorted(rows):
        if (path := unlisted.pop(Path(name).stem, None)) is None:
            raise PerdureError(f"{name} is listed in {where}, but it is listed twice or is not in {folder}. {advice}")
        files[synset].append(path)
    if unlisted:
        raise PerdureError(f"There is no label in {where} for {listing(unlisted, 3)} in {folder}. {advice}")
    return dict(files)
