"""The two ways in: labelled data to learn or evaluate, and inputs to predict."""

import os
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby
from numbers import Real
from pathlib import Path
from typing import Any, Literal

from PIL.Image import Image

from perdure.data import folders, memory, splits
from perdure.data.arrays import as_array
from perdure.data.columns import Wanted
from perdure.data.files import children, existing, has_image_suffix, holds_images, is_table
from perdure.data.objects import is_data_set, read_data_set
from perdure.data.records import check_kind, joined, listed, noted
from perdure.data.source import Record, Source
from perdure.data.tables import is_named_table, read_table
from perdure.errors import PerdureError
from perdure.settings.spec import Kind


def read_labelled(
    data: Any,
    labels: Any = None,
    *,
    split: Literal["train", "test"],
    kind: Kind | None = None,
    input_column: str | None = None,
    label_column: str | None = None,
) -> Source:
    """Examples from a folder, a table or a data set, or from memory with `labels`. `kind` is the model's, if known."""
    on_disk, wanted = isinstance(data, str | os.PathLike), Wanted(True, kind, input_column, label_column)
    if is_data_set(data) and labels is not None:
        raise PerdureError("A data set brings its own labels. Leave `labels` out, or pass a list of inputs.")
    if on_disk and labels is not None:
        raise PerdureError("A folder or a table brings its own labels. Leave `labels` out, or pass a list of inputs.")
    if not brings_labels(data) and labels is None:
        raise PerdureError("Data held in memory needs `labels`, one for each input.")
    if on_disk:
        source = _read_path(existing(data), split, wanted)
    elif is_data_set(data):
        source = read_data_set(data, split, wanted)
    else:
        source = memory.read_memory(data, labels, kind)
    where = data if on_disk else "The data"
    if not source.count:
        raise PerdureError(f"{where} holds no examples. Add one row per example below the header.")
    if not source.classes:
        raise PerdureError(
            f"{where} has no labels: each is empty, missing or marked as unlabelled. Give labelled data."
        )
    return source


def brings_labels(data: Any) -> bool:
    return isinstance(data, str | os.PathLike) or is_data_set(data)


def read_inputs(inputs: Any, *, kind: Kind, input_column: str | None = None) -> Source:
    """Unlabelled inputs, in the order given. For a model of texts a `str` is always a text, never a file's name."""
    wanted = Wanted(False, kind, input_column)
    if is_data_set(inputs) and (source := read_data_set(inputs, None, wanted)).count:
        return source
    items, notes = _several([] if is_data_set(inputs) else inputs, kind)
    paths = os.PathLike if kind == "text" else (os.PathLike, str)
    sources = []
    for on_disk, group in groupby(enumerate(items), key=lambda pair: isinstance(pair[1], paths)):
        if on_disk:
            sources += [_read_input(existing(item), wanted) for _, item in group]
        else:
            found = [memory.record_of(item, f"inputs[{i}]", kind) for i, item in group]
            sources.append(listed(memory.common_kind(found, kind), [record for _, record in found]))
    if not any(source.count for source in sources):
        where = f" in {items[0]}" if len(items) == 1 else ""
        raise PerdureError(f"There is nothing to predict{where}. Give at least one {kind}.")
    return noted(joined(sources), notes)


def _read_path(path: Path, split: str, wanted: Wanted) -> Source:
    if not path.is_dir():
        if has_image_suffix(path.name):
            raise PerdureError(f"{path} is one image, with no label. Give a folder with one subfolder per class.")
        return replace(read_table(path, wanted), tabular=True)
    found = splits.find(path, split)
    if found.tables:
        return replace(_read_shards(found, wanted), tabular=True)
    source = folders.read_classes(found.folder)
    check_kind("image", wanted.kind, found.folder)
    if wanted.input_column or wanted.label_column:
        found.notes.append(f"{found.folder} is read as class folders, so the column options do not apply to it.")
    return noted(source, found.notes)


def _read_shards(found: splits.Found, wanted: Wanted) -> Source:
    shards = [read_table(table, wanted) for table in found.tables]
    filled = [shard for shard in shards if shard.count] or shards
    if len({shard.kind for shard in filled}) > 1:
        raise PerdureError(f"Some tables in {found.folder} hold texts and others images. Name the file to read.")
    return noted(joined(filled), found.notes)


def _read_input(path: Path, wanted: Wanted) -> Source:
    if path.is_dir():
        tables = list(filter(is_table, children(path)[1]))
        if tables and (wanted.kind != "image" or not holds_images(path)):
            return _read_shards(splits.one_table(path, tables), wanted)
        if wanted.kind != "image" and not holds_images(path):
            raise PerdureError(f"{path} holds no table. Name the file to read.")
        source = folders.read_images(path)
    elif is_named_table(path) or (wanted.kind != "image" and not has_image_suffix(path.name)):
        return read_table(path, wanted)
    else:
        source = listed("image", [Record(path, None, str(path), str(path))])
    check_kind("image", wanted.kind, path)
    return source


def _several(inputs: Any, kind: Kind) -> tuple[list[Any], list[str]]:
    """The items of `inputs`, which may be a single one, and a note when an array could be taken either way."""
    if isinstance(inputs, str | bytes | os.PathLike | Image):
        return [inputs], []
    if hasattr(inputs, "__array__"):
        array = as_array(inputs)
        if array.dtype.kind in "buif" and kind == "image" and array.ndim in (2, 3):
            if array.ndim == 2 or array.shape[2] in (1, 3, 4):
                return [array], []
            if len(array) == 3:
                note = f"Took the array of shape {array.shape} as one colour image. Pass three grey ones as a list."
                return [array], [note]
    items = memory.items(inputs, "inputs") if isinstance(inputs, Iterable) else [inputs]
    one_vector = kind == "vector" and items and all(isinstance(item, Real) for item in items)
    return [items] if one_vector else items, []
