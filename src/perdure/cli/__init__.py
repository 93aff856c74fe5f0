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
    stops: list[int] = []

    def stop(number: int, _: object) -> None:
        stops.append(128 + number)
        sys.exit(stops[0])

    # A scheduler's stop then cleans up as Ctrl-C does.
    wanted = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, stop) for number in wanted}
    try:
        app(prog_name="perdure")
    except PerdureError as error:
        tell(f"Error: {error}")
        sys.exit(BAD_INPUT)
    except Exception:
        # A library that is stopped in the middle of an import may raise something else instead.
        if not stops:
            raise
        sys.exit(stops[0])
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        progress.logger.removeHandler(notes)
