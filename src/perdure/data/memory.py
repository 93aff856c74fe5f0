"""Texts, images, paths and arrays that a Python caller already holds."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL.Image import Image

from perdure.data.arrays import as_array, pixel_fault
from perdure.data.columns import Wanted
from perdure.data.files import has_image_suffix, is_file
from perdure.data.labels import as_text, class_names, clean
from perdure.data.records import check_kind, labelled, listed, text_problem
from perdure.data.source import Record, Source
from perdure.errors import PerdureError
from perdure.settings.spec import Kind


class Unreadable(NamedTuple):
    """In place of an input that could not be fetched."""

    cause: str


def read_memory(data: Any, labels: Any, kind: Kind | None) -> Source:
    inputs, names = items(data, "data"), [_label(label, i) for i, label in enumerate(items(labels, "labels"))]
    if len(inputs) != len(names):
        raise PerdureError(f"There are {len(inputs)} inputs but {len(names)} labels. Give one label per input.")
    if not inputs:
        raise PerdureError("The data holds no examples. Give at least one input and its label.")
    found = [record_of(item, f"data[{i}]", kind) for i, item in enumerate(inputs)]
    records = [labelled(record, name) for (_, record), name in zip(found, names, strict=True)]
    return listed(common_kind(found, kind), records)


def streamed(inputs: Callable[[], Iterable[Any]], labels: Sequence[Any], wanted: Wanted) -> Source:
    """Inputs that are fetched anew for each pass, so that images are never all in memory. The first gives the kind."""

    def found() -> Iterator[tuple[Kind | None, Record]]:
        return (record_of(item, f"data[{i}]", wanted.kind) for i, item in enumerate(inputs()))

    first = next(([pair] for pair in found() if pair[0]), [])
    kind, names = common_kind(first, wanted.kind), [_label(label, i) for i, label in enumerate(labels)]

    def records() -> Iterator[Record]:
        for (other, record), name in zip(found(), names, strict=True):
            if other not in (None, kind):
                common_kind([*first, (other, record)], kind)
            yield labelled(record, name) if wanted.labels else record

    if labels and not first:
        _, record = next(found())
        raise PerdureError(f"No input of the data set can be used. {record.place}: {record.problem}.")
    return Source(kind, len(names), records, class_names(names))


def items(values: Any, what: str) -> list[Any]:
    """The members of a sequence, or an array's rows, by position: a Series keeps no order in its index."""
    if hasattr(values, "__array__") and not isinstance(values, Image):
        array = _array(values, what)
        if array.ndim:
            return list(array)
    elif isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping | Set):
        return list(values)
    raise PerdureError(
        f"`{what}` must be a sequence or an array with one entry per input, not {type(values).__name__}."
    )


def record_of(item: Any, place: str, kind: Kind | None) -> tuple[Kind | None, Record]:
    """One item's kind, which a missing item lacks, and its record."""
    if isinstance(item, Unreadable):
        return None, Record("", None, place, place, item.cause)
    if _is_missing(item):
        return None, Record("", None, place, place, "the input is missing")
    if isinstance(item, os.PathLike) or (isinstance(item, str) and kind == "image" and _is_path(item)):
        name = os.fspath(item)
        return "image", Record(Path(name), None, name, name)
    if isinstance(item, str):
        problem = text_problem(item)
        return "text" if item.strip() else None, Record(str(item), None, str(item), place, problem)
    if isinstance(item, Image | bytes):
        return "image", Record(item, None, os.fsdecode(getattr(item, "filename", "") or place), place)
    array = _array(item, place)
    if array.ndim == 1 and array.size and array.dtype.kind in "buif":
        with np.errstate(over="ignore"):
            vector = array.astype(np.float32, copy=False)
        problem = None if np.isfinite(vector).all() else "the vector holds NaN or infinity"
        return "vector", Record(vector, None, place, place, problem)
    if array.ndim < 2:
        raise PerdureError(
            f"{place} is not a text, an image, a path or a vector of numbers: it is {repr(item)[:60]}. Vectors have "
            "the shape (N, D); from a data frame of texts, pass one column."
        )
    if fault := pixel_fault(array):
        raise PerdureError(f"{place} is not an image: {fault}.")
    return "image", Record(array, None, place, place)


def common_kind(found: list[tuple[Kind | None, Record]], wanted: Kind | None) -> Kind:
    """The one kind that the items share. Vectors must also share their length."""
    present = [(kind, record) for kind, record in found if kind]
    if not present:
        return wanted or "text"
    kind, first = present[0]
    for other, record in present:
        if other != kind:
            raise PerdureError(f"The inputs mix {kind}s ({first.place}) and {other}s ({record.place}). Give one kind.")
        if kind == "vector" and (size := _length(record)) != _length(first):
            raise PerdureError(
                f"{record.place} has {size} numbers, but {first.place} has {_length(first)}. "
                "Give vectors of one length."
            )
    check_kind(kind, wanted, "The data")
    if kind == "text" and wanted is None and all(has_image_suffix(r.name) and is_file(r.name) for _, r in present[:20]):
        raise PerdureError(
            f"The texts are paths of images, such as {first.name!r}. To learn the images, pass each as a pathlib.Path."
        )
    return kind


def _length(vector: Record) -> int:
    return np.asarray(vector.content).size


def _is_path(text: str) -> bool:
    return has_image_suffix(text) or is_file(text)


def _is_missing(value: Any) -> bool:
    nan = isinstance(value, float | np.floating) and bool(np.isnan(value))
    return value is None or nan or type(value).__name__ in ("NAType", "NaTType")


def _array(value: Any, place: str) -> np.ndarray:
    try:
        return as_array(value)
    except (ValueError, TypeError) as error:
        raise PerdureError(f"{place} cannot be made into an array: {error}") from error


def _label(value: Any, index: int) -> str:
    if not isinstance(value, str | bytes) and (hasattr(value, "__array__") or isinstance(value, Iterable)):
        array = _array(value, f"labels[{index}]")
        if array.size != 1:
            raise PerdureError(
                f"labels[{index}] holds {array.size} values. Give one name or number per input, not a one-hot row."
            )
        value = array.flat[0]
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    return "" if _is_missing(value) else clean(as_text(value))
