"""The command line: a thin layer over the Python API."""

import io
import logging
import signal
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
    # A scheduler's stop then cleans up as Ctrl-C does.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="perdure")
    except PerdureError as error:
        tell(f"Error: {error}")
        sys.exit(BAD_INPUT)
    finally:
        signal.signal(signal.SIGTERM, before)
        progress.logger.removeHandler(notes)
