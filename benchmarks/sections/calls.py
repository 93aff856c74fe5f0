"""One call of a verb, timed through the command line or through Python."""

import gc
from collections.abc import Callable, Iterator
from typing import Any

import torch
from common import PERDURE
from usage import Usage, usage

import perdure
from perdure import allocator
from perdure.experiments.meter import Meter


class Call:
    def __init__(self, verb: str, *arguments: object, words: tuple[object, ...] = (), **options: Any) -> None:
        """`words` are the command, where it is not spelled as the verb is."""
        self.verb, self.arguments, self.options = verb, arguments, options
        self.words = words or (verb, *arguments, *_flags(options))

    def by_command(self) -> Usage:
        """A whole process, from its start."""
        return usage(*PERDURE, *self.words)

    def by_python(self) -> Usage:
        """In this process, whose whole memory counts."""
        verb = getattr(perdure, self.verb)
        gc.collect()
        allocator.release_freed_memory()
        meter = Meter(torch.device("cpu"))
        verb(*self.arguments, **self.options)
        return Usage(meter.seconds, meter.peak_bytes / 2**20)


def _flags(options: dict[str, Any]) -> Iterator[object]:
    for name, value in options.items():
        if name == "settings":
            yield from (f"--set={key}={each}" for key, each in value.items())
        else:
            yield f"--{name}" if value is True else f"--{name}={value}"


def show(title: str, calls: Callable[[], Iterator[tuple[str, Call]]], command: bool = True) -> None:
    """Time each named call both ways, or through Python alone. `calls` must start afresh whenever it is called."""
    # torch imports much of itself when the first optimiser is made, and no one call should pay for that.
    torch.optim.SGD([torch.zeros(1)])
    for (name, call), (_, twin) in zip(calls(), calls(), strict=True):
        print(f"{title + name:<48} Python {call.by_python()!s:>20}", end="", flush=True)
        print(f"   command {twin.by_command()!s:>20}" if command else "")
