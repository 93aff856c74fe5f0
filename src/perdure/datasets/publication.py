"""How a data set is published, and the search for it on disk."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from perdure.data.files import children
from perdure.datasets.archives import is_archive, unpacked
from perdure.datasets.dataset import Dataset
from perdure.datasets.downloads import Download
from perdure.errors import PerdureError

# Folders that torchvision, Hugging Face, Kaggle and the papers' code put between a set's name and its files.
_WRAPPER = re.compile("raw|data|plaintext|clsloc|(5|five)?datasets?")
_DEPTH = 5


@dataclass(frozen=True)
class Publication:
    """`called` and `rivals` match the start of a file's name in lower case, with only its letters and digits.

    `rivals` are other sets whose files look the same. `sizes` counts the classes, training and test images,
    where they are settled. `unpacks` is false for a set too large to unpack unasked.
    """

    title: str
    called: str
    holds: Callable[[Path], bool]
    read: Callable[[Path], Dataset]
    layouts: str
    home: str
    sizes: tuple[int, int, int] | None
    downloads: tuple[Download, ...] = ()
    rivals: str = "(?!)"
    unpacks: bool = True

    def find(self, place: Path, depth: int = _DEPTH) -> Path | None:
        """The folder with the set's files, at or under a folder or an archive."""
        if self.is_rival(place):
            return self._below(place, depth, named_only=True) if place.is_dir() else None
        if place.is_dir():
            # A subfolder with the set's name is surer than loose files beside it.
            named = self._below(place, depth, named_only=True, archives=False)
            return named or (place if self.holds(place) else self._below(place, depth))
        if not (self.unpacks and is_archive(place)):
            return None
        inside = unpacked(place)
        folders, _ = children(inside)
        return self.find(inside, depth) or (self.find(folders[0], depth) if len(folders) == 1 else None)

    def is_rival(self, place: Path) -> bool:
        names = (_plain(part) for part in reversed(place.resolve().parts))
        return bool(re.match(self.rivals, next((name for name in names if not _WRAPPER.fullmatch(name)), "")))

    def _below(self, folder: Path, depth: int, *, named_only: bool = False, archives: bool = True) -> Path | None:
        if not depth:
            return None
        folders, files = children(folder)
        named = [path for path in folders if re.match(self.called, _plain(path.name))]
        packed = [path for path in files if archives and is_archive(path) and re.match(self.called, _plain(path.name))]
        named.sort(key=lambda path: _plain(path.name) != _plain(self.title))
        wrappers = [path for path in folders if not named_only and _WRAPPER.fullmatch(_plain(path.name))]
        return next(filter(None, (self.find(path, depth - 1) for path in named + wrappers + packed)), None)


def one_of(folder: Path, *names: str) -> Path:
    """A file that a set needs, under any of its names."""
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise PerdureError(f"{folder / names[0]} is missing. Copy or download the whole data set again.")


def _plain(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())
