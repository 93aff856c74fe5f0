"""Progress and notes on standard error. The logger `perdure` controls both."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], None]
SECONDS_BETWEEN_LINES = 10.0
logger = logging.getLogger("perdure")


def note(text: str) -> None:
    # Python shows warnings with no set-up, and these are things that the user should not miss.
    logger.warning("%s", text)


@contextmanager
def silenced() -> Iterator[None]:
    """Inside, this thread's notes are dropped."""
    thread = threading.get_ident()

    def of_another(record: logging.LogRecord) -> bool:
        return record.thread != thread

    logger.addFilter(of_another)
    try:
        yield
    finally:
        logger.removeFilter(of_another)


@contextmanager
def bar(what: str, total: int) -> Iterator[Advance]:
    """A context whose value is called with the number of units just finished."""
    from rich.console import Console

    console = Console(stderr=True)
    if not (console.is_terminal and logger.isEnabledFor(logging.WARNING)):
        yield _lines(what, total)
        return
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as live:
        task = live.add_task(what, total=total)
        yield lambda units: live.advance(task, units)


def _lines(what: str, total: int) -> Advance:
    """For a log file: a line now and then, and none for quick work."""
    done, last = 0, time.monotonic()

    def advance(units: int) -> None:
        nonlocal done, last
        done += units
        if time.monotonic() - last >= SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            note(f"{what}: {done:,} of {total:,}")

    return advance
