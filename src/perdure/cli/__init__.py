"""The command line: a thin layer over the Python API."""

import io
import logging
import sys

from perdure import progress
from perdure.cli.commands import app
from perdure.cli.text import tell
from perdure.errors import PerdureError

BAD_INPUT = 2


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A class name must not crash a console that lacks its letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    notes = _Notes()
    progress.logger.addHandler(notes)
    try:
        app(prog_name="perdure")
    except PerdureError as error:
        tell(f"Error: {error}")
        sys.exit(BAD_INPUT)
    finally:
        progress.logger.removeHandler(notes)
