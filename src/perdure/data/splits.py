"""What a folder is: named splits, the shards of one table, or class folders."""

import re
from pathlib import Path
from typing import NamedTuple

from perdure.data.files import children, holds_images, is_table
from perdure.errors import PerdureError, listing

_SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["test", "testing"], "test"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "validation"),
}
# train, train-00000-of-00003, shop_train and train_data name a split; test_results does not.
_TABLE_NAME = re.compile(rf"(?:.*[-_. ])?({'|'.join(_SPLITS)})(?:[-_. ]?(?:\d.*|data|set|split|labels))?")
_SHARD = re.compile(r"-\d+-of-(\d+)")
_NOT_A_CLASS = {"image", "images", "img", "imgs", "photos", "pictures", "files", "data"}


class Found(NamedTuple):
    """The tables to read, or else the folder of class folders."""

    folder: Path
    tables: list[Path]
    notes: list[str]


def find(folder: Path, split: str) -> Found:
    """Where the examples are, taking only `split` from a folder of named splits."""
    folders, files = children(folder)
    splits = _folder_splits(folders) | _table_splits(files)
    if splits:
        return _choose(folder, splits, split)
    if inner := _data_folder(folders, files):
        return find(inner, split)
    found = _contents(folder)
    found.notes.extend(
        f"Read {path} as the class {path.name!r}, since the folders beside it are not splits. If it is a split, "
        "name it directly."
        for path in folders
        if path.name.lower() in _SPLITS and children(path)[0] and not found.tables
    )
    return found


def one_table(folder: Path, tables: list[Path]) -> Found:
    """Files that are read as one table must be its shards, whose names differ only in a number."""
    shapes = {re.sub(r"\d+(-of-\d+-[0-9a-f]+)?", "0", table.name.lower()) for table in tables}
    if len(shapes) > 1:
        names = listing(table.name for table in tables)
        raise PerdureError(f"{folder} holds several tables: {names}. Name the file to read.")
    notes = []
    if (shard := _SHARD.search(tables[0].name)) and int(shard[1]) != len(tables):
        notes.append(f"The names in {folder} say that there are {int(shard[1])} shards, but it holds {len(tables)}.")
    tables = sorted(tables, key=lambda table: [int(number) for number in re.findall(r"\d+", table.name)])
    return Found(folder, tables, notes)


def _table_splits(files: list[Path]) -> dict[str, list[Path]]:
    splits: dict[str, list[Path]] = {}
    for path in filter(is_table, files):
        if match := _TABLE_NAME.fullmatch(path.stem.lower()):
            splits.setdefault(_SPLITS[match[1]], []).append(path)
    return splits


def _folder_splits(folders: list[Path]) -> dict[str, list[Path]]:
    """Names alone cannot settle it: in a catalogue of vehicles, `train` is a class."""
    named = [path for path in folders if path.name.lower() in _SPLITS]
    if not named:
        return {}
    several = len(named) > 1
    nested = any(inner or any(map(is_table, files)) for inner, files in map(children, named))
    alone = not any(holds_images(path) for path in folders if path not in named)
    splits: dict[str, list[Path]] = {}
    if several + nested + alone >= 2:
        for path in named:
            splits.setdefault(_SPLITS[path.name.lower()], []).append(path)
    return splits


def _data_folder(folders: list[Path], files: list[Path]) -> Path | None:
    """Hugging Face keeps the shards under data/, with a README beside it."""
    inner = next((path for path in folders if path.name == "data"), None)
    if inner is None or any(map(is_table, files)) or any(holds_images(path) for path in folders if path != inner):
        return None
    inner_folders, inner_files = children(inner)
    return inner if any(map(is_table, inner_files)) or _folder_splits(inner_folders) else None


def _choose(folder: Path, splits: dict[str, list[Path]], split: str) -> Found:
    if split not in splits:
        names = listing(path.name for paths in splits.values() for path in paths)
        raise PerdureError(
            f"{folder} has no {split!r} split, only {names}. Add one, or name the file or subfolder to read."
        )
    paths = splits[split]
    if not paths[0].is_dir():
        found = one_table(folder, paths)
    elif len(paths) == 1:
        found = _contents(paths[0])
    else:
        raise PerdureError(f"{folder} has several {split!r} splits: {listing(paths)}. Name the one to read.")
    rest = f", not {listing(sorted(set(splits) - {split}))}" if len(splits) > 1 else ""
    found.notes.insert(0, f"Read only the {split!r} split of {folder}{rest}.")
    return found


def _contents(folder: Path) -> Found:
    """Class folders come first: a table beside them is usually someone's notes."""
    folders, files = children(folder)
    tables = list(filter(is_table, files))
    if not tables or any(holds_images(path) for path in folders if path.name.lower() not in _NOT_A_CLASS):
        return Found(folder, [], [])
    found = one_table(folder, tables)
    found.notes.insert(0, f"Read {listing(table.name for table in found.tables)} in {folder}.")
    return found
