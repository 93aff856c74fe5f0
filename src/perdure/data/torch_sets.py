"""A data set of torch, map-style or iterable."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sized
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, Subset

from perdure.data import memory
from perdure.data.columns import Wanted
from perdure.data.source import Source
from perdure.errors import PerdureError


def read(data: Any, wanted: Wanted) -> Source:
    if isinstance(data, DataLoader):
        raise PerdureError("The data is a DataLoader, and perdure makes its own batches. Pass its `dataset`.")
    if isinstance(data, IterableDataset) or not isinstance(data, Sized):
        # A stream may not come twice, nor in the same order.
        examples = [_example(data, item, wanted) for item in _stream(data)]
        labels = [label for _, label in examples]
        return memory.streamed(lambda: (item for item, _ in examples), labels, wanted)
    at, rows = partial(_at, data, wanted), range(len(data))
    labels = [at(row)[1] if wanted.labels else None for row in rows]
    return memory.streamed(lambda: (at(row)[0] for row in rows), labels, wanted)


def _stream(data: Any) -> Iterator[Any]:
    try:
        yield from data
    except Exception as error:  # the user's own code
        raise PerdureError(f"The data set failed while it was read: {type(error).__name__}: {error}") from error


def _at(data: Any, wanted: Wanted, row: int) -> tuple[Any, Any]:
    """Wrappers are looked through, since the class names are those of the data set inside."""
    if type(data) is Subset:
        return _at(data.dataset, wanted, int(data.indices[row]))
    if type(data) is ConcatDataset:
        part = bisect_right(data.cumulative_sizes, row)
        return _at(data.datasets[part], wanted, row - [0, *data.cumulative_sizes][part])
    if _is_plain_folder(data):
        path, label = data.samples[row]
        return Path(path), data.classes[label]
    try:
        item = data[row]
    except Exception as error:  # the user's own code
        return memory.Unreadable(f"the data set raised {type(error).__name__}: {error}"), None
    return _example(data, item, wanted)


def _is_plain_folder(data: Any) -> bool:
    """An ImageFolder that only opens its files. perdure opens them itself, to turn them upright and name bad ones."""
    if (type(data).__module__, type(data).__name__) != ("torchvision.datasets.folder", "ImageFolder"):
        return False
    return not (data.transform or data.target_transform) and data.loader.__module__ == type(data).__module__


def _example(data: Any, item: Any, wanted: Wanted) -> tuple[Any, Any]:
    """An item's input and its label."""
    if isinstance(item, Mapping):
        values, (input_at, label_at) = list(item.values()), wanted.choose(list(map(str, item)), "The data set")
        return values[input_at], None if label_at is None else _named(data, values[label_at])
    if not wanted.labels:
        return item[0] if isinstance(item, tuple) else item, None
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise PerdureError("The data set's items have no labels. Each must be a pair (input, label), or a dict.")
    return item[0], _named(data, item[1])


def _named(data: Any, label: Any) -> Any:
    """A number stands for one of the data set's `classes`, unless a transform has renumbered them."""
    names = getattr(data, "classes", None)
    number = label.item() if getattr(label, "shape", None) in ((), (1,)) else label
    if names is None or getattr(data, "target_transform", None) or not isinstance(number, Integral):
        return label
    if int(number) >= len(names):
        raise PerdureError(f"The data set has the label {number}, and its `classes` name only 0 to {len(names) - 1}.")
    return None if int(number) < 0 else names[int(number)]
