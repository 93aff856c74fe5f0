"""Class names: one spelling for each class, whatever program wrote it."""

import math
import unicodedata
from collections.abc import Iterable

import numpy as np

from perdure.errors import PerdureError

# No-break spaces, zero-width spaces and byte-order marks come along unseen with pasted text and joined files.
_UNSEEN = str.maketrans("\u00a0\u202f", "  ", "\u200b\ufeff")


def clean(name: str) -> str:
    """The name without outer spaces and in composed form, since macOS stores `é` in file names as two characters."""
    return unicodedata.normalize("NFC", name.translate(_UNSEEN)).strip()


def check_case(names: Iterable[str], known: Iterable[str] = ()) -> None:
    """Refuse names that differ only in letter case, among themselves or from the classes that a model knows."""
    model = set(known)
    # Case folding would also join different words, such as Maße and Masse.
    spellings = {name.lower(): name for name in model}
    for name in sorted(set(names) - model):
        other = spellings.setdefault(name.lower(), name)
        if other in model:
            raise PerdureError(
                f"The data's class {name!r} and the model's class {other!r} differ only in letter case. If they are "
                f"one class, spell it {other!r} in the data. If they are two, give the new one a name that differs "
                "in more than case."
            )
        if other != name:
            raise PerdureError(
                f"The classes {other!r} and {name!r} differ only in letter case. If they are one class, use one "
                "spelling throughout the data. If they are two, give one a name that differs in more than case."
            )


def class_names(labels: Iterable[str | None]) -> tuple[str, ...]:
    """The distinct labels, sorted, and checked for letter case."""
    names = tuple(sorted({label for label in labels if label}))
    check_case(names)
    return names


def as_text(value: object) -> str:
    """A typed cell as a person would write it, and "" for a missing one."""
    if value is None:
        return ""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating):
        # Spreadsheets hold every number as a float, and so does a data frame's integer column with a gap in it.
        return "" if math.isnan(value) else str(int(value) if float(value).is_integer() else value)
    return str(value)
