"""Plain text for a terminal, in which users' names stay text."""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

OUTPUT_LOST = 1
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def plain(text: str) -> str:
    """The text on one line, with control characters spelled out so that they cannot steer the terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def answer(lines: Iterable[str]) -> None:
    """Write results. A reader that has had enough, as `head` does, leaves the exit status as it would have been."""
    error = _write(lines, sys.stdout)
    if error and not isinstance(error, BrokenPipeError):
        tell(f"Error: The command ran, but its results could not be written: {error.strerror or error}.")
        sys.exit(OUTPUT_LOST)


def tell(message: str) -> None:
    """Write a message, not a result. The work goes on even if nobody can read it."""
    _write(map(plain, message.split("\n")), sys.stderr)


def _write(lines: Iterable[str], stream: TextIO | None) -> OSError | None:
    if stream is None:
        return None
    try:
        stream.writelines(f"{line}\n" for line in lines)
        stream.flush()
    except OSError as error:
        # Python flushes the stream again as it exits, and would then complain.
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), stream.fileno())
        return error
    return None


def dumped(result: Any) -> list[str]:
    """A verb's result as one line of JSON."""
    return [json.dumps(result.model_dump(mode="json"))]


def table(rows: Iterable[Sequence[object]]) -> list[str]:
    """Rows as lines with aligned columns."""
    cells = [[plain(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]
