"""Progress and notes for whoever is watching. Silent unless a caller is listening."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Protocol

Advance = Callable[[int], None]


class Listener(Protocol):
    def bar(self, what: str, total: int) -> AbstractContextManager[Advance]: ...

    def note(self, text: str) -> None: ...


_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def bar(what: str, total: int) -> AbstractContextManager[Advance]:
    """A context whose value is called with the number of units just finished."""
    listener = _listener.get()
    return listener.bar(what, total) if listener else nullcontext(lambda _: None)


def note(text: str) -> None:
    if listener := _listener.get():
        listener.note(text)
