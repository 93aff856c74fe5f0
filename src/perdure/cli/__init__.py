"""The command line: a thin layer over the Python API."""

import io
import logging
import signal
import sys
import threading
import time

from perdure import progress
from perdure.cli.commands import app
from perdure.cli.text import tell
from perdure.errors import PerdureError, ToldError

BAD_INPUT = 2
SECONDS_TO_STOP = 5.0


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
    repeats: list[threading.Timer] = []

    def stop(number: int, _: object) -> None:
        stops.append(128 + number)
        # A library can swallow the exception, as some do while they are imported, so it comes until it gets through.
        repeats.append(threading.Timer(SECONDS_TO_STOP, signal.raise_signal, [number]))
        repeats[-1].start()
        sys.exit(stops[0])

    # A scheduler's stop then cleans up as Ctrl-C does.
    wanted = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, stop) for number in wanted}
    try:
        app(prog_name="perdure")
    except ToldError:
        # Once any process has failed, torchrun stops the others, and that one may not have spoken yet.
        time.sleep(SECONDS_TO_STOP)
        sys.exit(BAD_INPUT)
    except PerdureError as error:
        tell(f"Error: {error}")
        sys.exit(BAD_INPUT)
    except Exception:
        # A library that is stopped in the middle of an import may raise something else instead.
        if not stops:
            raise
        sys.exit(stops[0])
    finally:
        for repeat in repeats:
            repeat.cancel()
        for number, handler in before.items():
            signal.signal(number, handler)
        progress.logger.removeHandler(notes)
