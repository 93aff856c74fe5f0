"""The one error that users are meant to see, and the phrases that messages are made of."""

from collections.abc import Iterable
from difflib import get_close_matches


class PerdureError(Exception):
    """Bad input or usage. The message says what is wrong, where, and what to do; nothing was changed."""


class DivergedError(PerdureError):
    """Numbers stopped being finite. The same settings would do that again."""


class ToldError(PerdureError):
    """Another process of the same run met this error first, and is the one to tell the user."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote names for a message, and count those past the first few."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def numbers(values: Iterable[int]) -> str:
    """As in "1, 2 and 5"."""
    *first, last = map(str, values)
    return f"{', '.join(first)} and {last}" if first else last


def counted(number: int, thing: str, things: str = "") -> str:
    return f"{number:,} {thing if number == 1 else things or thing + 's'}"


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known word, or nothing when none is close."""
    spellings = {name.casefold(): name for name in known}
    close = get_close_matches(word.casefold(), spellings, n=1)
    return f" Did you mean {spellings[close[0]]!r}?" if close else ""
