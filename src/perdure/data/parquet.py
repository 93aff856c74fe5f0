"""Parquet, including Hugging Face's layout: images inside the file, and class names in its metadata."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from perdure.data.columns import Row, Table, Wanted
from perdure.data.files import reason
from perdure.data.labels import as_text, class_names, clean
from perdure.data.records import check_kind, labelled
from perdure.data.rows import from_table, image_at
from perdure.data.source import Record, Source
from perdure.errors import PerdureError
from perdure.settings.limits import MOST_PARQUET_ROWS

_BATCH_ROWS = 16


def read(path: Path, wanted: Wanted) -> Source:
    with opened_file(path) as file:
        schema, count = file.schema_arrow, file.metadata.num_rows
        if count > MOST_PARQUET_ROWS:
            raise PerdureError(
                f"{path} has {count:,} rows, and the limit is {MOST_PARQUET_ROWS:,}. Split it into batches."
            )
        input_at, label_at = wanted.choose(schema.names, path)
        column = schema.field(input_at)
        labels = [""] * count if label_at is None else _labels(file, schema.field(label_at), path)
        if not _holds_images(column.type):
            cells = enumerate(zip(map(as_text, _values(file, column, path)), labels, strict=True), 1)
            rows = [Row(f"{path}, row {n}", text, label) for n, (text, label) in cells]
            if wanted.labels:
                rows = [row for row in rows if row.input.strip() or row.label]
            return from_table(path, Table(column.name, rows, []), wanted)
    check_kind("image", wanted.kind, f"The column {column.name!r} of {path}")

    def records() -> Iterator[Record]:
        with opened_file(path) as file:
            batches = file.iter_batches(_BATCH_ROWS, columns=[column.name], use_threads=False)
            images = (cell for batch in batches for cell in batch.column(0).to_pylist())
            for number, (cell, label) in enumerate(zip(images, labels, strict=True), 1):
                record = _image(cell, path, f"{path}, row {number}")
                yield labelled(record, label) if wanted.labels else record

    return Source("image", count, records, class_names(labels))


@contextmanager
def opened_file(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        # With a buffer and no read-ahead, Arrow holds one page at a time, not a row group's whole column.
        with path.open("rb") as stream:
            yield pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise PerdureError(
            f"{path} cannot be read as Parquet ({reason(error).strip()}). Copy, download or export it again."
        ) from error


def _holds_images(column: pa.DataType) -> bool:
    if pa.types.is_struct(column):
        return any(field.name in ("bytes", "path") for field in column)
    return column in (pa.binary(), pa.large_binary(), pa.binary_view())


def _image(cell: dict[str, Any] | bytes | None, path: Path, place: str) -> Record:
    data, name = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, None)
    if data is None:
        return image_at(path.parent, as_text(name), place)
    return Record(data, None, name or place, place)


def _values(file: pq.ParquetFile, column: pa.Field, path: Path) -> list[Any]:
    if pa.types.is_nested(column.type):
        raise PerdureError(
            f"The column {column.name!r} of {path} holds {column.type}, not one value per row. Choose another with "
            "--input-column or --label-column."
        )
    values = file.read(columns=[column.name], use_threads=False).column(0).to_pylist()
    return [value.decode() if isinstance(value, bytes) else value for value in values]


def _labels(file: pq.ParquetFile, column: pa.Field, path: Path) -> list[str]:
    values = _values(file, column, path)
    feature = feature_of(file.schema_arrow, column.name)
    return spelled_out(values, feature if pa.types.is_integer(column.type) else feature | {"names": None}, path)


def spelled_out(values: list[Any], feature: dict[str, Any], path: object) -> list[str]:
    """A column's labels as names. `feature` is what Hugging Face says of it."""
    names, spelled = feature.get("names"), {}
    for value in dict.fromkeys(values):
        if value is None or (value == -1 and (names or feature.get("_type") == "ClassLabel")):
            spelled[value] = ""
        elif not names:
            spelled[value] = clean(as_text(value))
        elif 0 <= value < len(names):
            spelled[value] = clean(as_text(names[value]))
        else:
            raise PerdureError(
                f"{path}, row {values.index(value) + 1}: the label is {value}, but the file names only the classes 0 "
                f"to {len(names) - 1}. Export it again with all its class names."
            )
    return [spelled[value] for value in values]


def feature_of(schema: pa.Schema, name: str) -> dict[str, Any]:
    """What Hugging Face's metadata says of a column, if anything."""
    try:
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"][name])
    except TypeError, KeyError, ValueError:
        return {}
