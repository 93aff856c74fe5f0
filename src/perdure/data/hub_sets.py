"""A data set of Hugging Face's `datasets`, read as the Arrow table that it holds, so that no image is decoded yet."""

from collections.abc import Iterator, Mapping, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from perdure.data import memory, parquet
from perdure.data.columns import IMAGE_NAMES, Wanted, fold
from perdure.data.records import noted
from perdure.data.source import Source
from perdure.errors import PerdureError, listing

WHERE = "The data set"
ROWS_AT_ONCE = 64


def read(data: Any, split: str | None, wanted: Wanted) -> Source:
    if isinstance(data, Mapping):
        if split not in data:
            example = f"as in data[{str(next(iter(data), 'train'))!r}]"
            lacking = f" and none called {split!r}" if split else ""
            raise PerdureError(f"{WHERE} has the splits {listing(data)}{lacking}. Pass one, {example}.")
        return noted(read(data[split], None, wanted), [f"Read only the split {split!r} of the data set."])
    table = _table(data)
    if not len(table):
        return memory.streamed(list, [], wanted)
    input_at, label_at = wanted.choose(table.column_names, WHERE)
    labels: list[Any] = [None] * len(table)
    if label_at is not None:
        name, labels = table.column_names[label_at], table.column(label_at).to_pylist()
        if (names := getattr((data.features or {}).get(name), "names", None)) is not None:
            labels = parquet.spelled_out(labels, {"_type": "ClassLabel", "names": names}, WHERE)
    paths = fold(table.column_names[input_at]) in IMAGE_NAMES and wanted.kind != "text"

    def inputs() -> Iterator[Any]:
        for start in range(0, len(table), ROWS_AT_ONCE):
            yield from (_input(cell, paths) for cell in table.column(input_at).slice(start, ROWS_AT_ONCE).to_pylist())

    return replace(memory.streamed(inputs, labels, wanted), tabular=True)


def _table(data: Any) -> pa.Table:
    try:
        if isinstance(data, Sized):
            return data.with_format("arrow")[:]  # type: ignore[attr-defined]
        batches = list(data.with_format("arrow").iter(ROWS_AT_ONCE))
        return pa.concat_tables(batches, promote_options="permissive") if batches else pa.table({})
    except Exception as error:  # a stream runs the user's own code, and may download
        raise PerdureError(f"{WHERE} failed while it was read: {type(error).__name__}: {error}") from error


def _input(cell: Any, paths: bool) -> Any:
    if isinstance(cell, dict) and cell.keys() == {"bytes", "path"}:
        return cell["bytes"] or _input(cell["path"], True)
    return Path(cell) if paths and cell and isinstance(cell, str) else cell
