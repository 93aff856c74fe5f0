"""Checks on the verbs' arguments, so that a slip is named before any work."""

import os
from collections.abc import Iterable, Sequence
from numbers import Integral
from pathlib import Path

from perdure.data.labels import clean
from perdure.errors import PerdureError, suggestion
from perdure.store.runs import model_folder


def as_path(value: object, name: str) -> Path:
    """An empty string is refused: it is usually an unset variable, and `Path` takes it for the current folder."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        raise PerdureError(f"{name} must be a str or a pathlib.Path, not {type(value).__name__}.")
    if not text:
        raise PerdureError(f"{name} is empty. Give a path.")
    if "\0" in text:
        raise PerdureError(f"{name} is not a path: {text!r} holds a null character.")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib's raises on a name such as ~draft.csv)


def as_model(value: object) -> Path:
    return model_folder(as_path(value, "MODEL"))


def check_data(value: object, name: str) -> None:
    """Data in memory is left to its reader."""
    if isinstance(value, str | os.PathLike):
        as_path(value, name)


def as_count(value: object, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise PerdureError(f"{name} must be a whole number of at least 1, not {value!r}.")
    return int(value)


def as_class_names(value: object) -> list[str]:
    """One name or several, cleaned as labels are."""
    given = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
    if not given or not all(isinstance(name, str) and clean(name) for name in given):
        raise PerdureError(f"Each class needs a name, as a text that is not blank, unlike {value!r}.")
    return [clean(str(name)) for name in given]


def check_classes(model: object, names: Iterable[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise PerdureError(f"{model} has no class {name!r}.{suggestion(name, known)} `perdure classes` lists them.")


def check_flags(**flags: object) -> None:
    """`force="no"` would otherwise count as true."""
    for name, value in flags.items():
        if getattr(value, "ndim", 0) or value not in (True, False, None):
            raise PerdureError(f"{name} must be True or False, not {value!r}.")


def check_names(**names: object) -> None:
    for name, value in names.items():
        if value is not None and not isinstance(value, str):
            raise PerdureError(f"{name} must be a name, as a str, not {value!r}.")
