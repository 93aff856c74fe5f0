"""Hugging Face's layout: `train-00000-of-00002.parquet` and so on, with the class names in the schema."""

import re
from pathlib import Path

import numpy as np

from perdure.data.files import children
from perdure.data.parquet import feature_of, opened_file
from perdure.datasets.cache import remembered
from perdure.datasets.dataset import Split, checked_labels, damaged
from perdure.datasets.pixels import stacked
from perdure.datasets.publication import one_of
from perdure.errors import PerdureError


def has_columns(folder: Path, *columns: str) -> bool:
    """Whether the folder holds shards, and they have these columns."""
    for path in _present(folder, "train") or _present(folder, "test"):
        with opened_file(path) as file:
            return set(columns) <= set(file.schema_arrow.names)
    return False


def class_names(folder: Path, column: str) -> tuple[str, ...]:
    path = _shards(folder, "train")[0]
    with opened_file(path) as file:
        names = feature_of(file.schema_arrow, column).get("names")
    if not names:
        raise PerdureError(f"{path} does not name the classes of {column!r}. Use the files as Hugging Face has them.")
    return tuple(map(str, names))


def read_labels(folder: Path, split: str, column: str) -> np.ndarray:
    classes = len(class_names(folder, column))
    columns = {path: _column(path, column) for path in _shards(folder, split)}
    return np.concatenate([checked_labels(cells, len(cells), classes, path) for path, cells in columns.items()])


def read_split(folder: Path, split: str, columns: tuple[str, str], side: int, channels: int) -> Split:
    """`columns` names the images and their labels."""
    labels = read_labels(folder, split, columns[1])
    return Split(np.concatenate([_images(path, columns[0], side, channels) for path in _shards(folder, split)]), labels)


def _images(path: Path, column: str, side: int, channels: int) -> np.ndarray:
    def decoded() -> np.ndarray:
        cells = [cell.get("bytes") if isinstance(cell, dict) else cell for cell in _column(path, column)]
        contents = [cell if isinstance(cell, bytes) else b"" for cell in cells]
        return stacked(contents, side, channels, place=lambda at: f"{path}, row {at + 1}")

    return remembered(path, f"{column}-{side}x{side}x{channels}", decoded)


def _column(path: Path, name: str) -> list:
    with opened_file(path) as file:
        if name not in file.schema_arrow.names:
            raise damaged(path, f"it has no column {name!r}")
        return file.read(columns=[name], use_threads=False).column(0).to_pylist()


def _present(folder: Path, split: str) -> list[Path]:
    return [path for path in children(folder)[1] if re.fullmatch(rf"{split}(-[\w-]+)?\.parquet", path.name)]


def _shards(folder: Path, split: str) -> list[Path]:
    paths = _present(folder, split) or [one_of(folder, f"{split}-*.parquet")]
    if (numbered := re.search(r"-of-(\d+)", paths[0].name)) and int(numbered[1]) != len(paths):
        raise PerdureError(
            f"{folder} holds {len(paths)} {split} files, but {paths[0].name} is one of {int(numbered[1])}. Copy or "
            "download the whole data set again."
        )
    return paths
