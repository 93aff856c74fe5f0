"""Other tools' logits: the arrays `logits`, `labels` and `class_tasks`, checked against each other."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from perdure.auditing.logits import Logits
from perdure.data.arrays import as_array
from perdure.errors import PerdureError, listing

_NEEDED = {
    "logits": "(tasks, examples, classes), the scores after each task",
    "labels": "(examples,), the column of each example's class",
    "class_tasks": "(classes,), the task that brings each class, counted from 0",
}


def as_logits(arrays: Mapping[str, Any], where: str) -> Logits:
    values, labels, class_tasks = (_array(arrays, name, where) for name in _NEEDED)
    tasks, examples, classes = values.shape
    for name, numbers, length, most in (
        ("labels", labels, examples, classes),
        ("class_tasks", class_tasks, classes, tasks),
    ):
        if len(numbers) != length or not np.isin(numbers, np.arange(most)).all():
            raise PerdureError(
                f"{where}: with logits of shape {values.shape}, {name} must be {length} whole numbers from 0 to "
                f"{most - 1}. It has {len(numbers)}, from {numbers.min()} to {numbers.max()}."
            )
    labels, class_tasks = labels.astype(int), class_tasks.astype(int)
    values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    run = Logits(list(values), labels, class_tasks, class_tasks[labels])
    if untested := sorted(set(range(tasks)) - set(run.example_tasks.tolist())):
        raise PerdureError(f"{where}: no example belongs to task {untested[0]}. Check labels and class_tasks.")
    for step in range(tasks):
        seen = run.class_tasks <= step
        if len(faults := np.argwhere(~np.isfinite(values[step]) & seen & seen[run.labels, None])):
            raise PerdureError(
                f"{where}: logits[{step}, {faults[0, 0]}, {faults[0, 1]}] is not finite, though its class and its "
                "example's had both been seen. Save the logits before any masking."
            )
    return run


def _array(arrays: Mapping[str, Any], name: str, where: str) -> np.ndarray:
    if name not in arrays:
        raise PerdureError(f"{where} has no array {name!r}: {_NEEDED[name]}. It has {listing(arrays) or 'none'}.")
    try:
        array = as_array(arrays[name])
    except (ValueError, TypeError) as error:
        raise PerdureError(f"{where}: {name} must be one array of shape {_NEEDED[name]}.") from error
    if array.dtype.kind not in "iuf" or array.ndim != (3 if name == "logits" else 1) or not array.size:
        raise PerdureError(
            f"{where}: {name} is {array.dtype} of shape {array.shape}, and must be numbers of shape {_NEEDED[name]}."
        )
    return array
