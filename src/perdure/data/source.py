"""What every reader returns: a stream of inputs that have not been decoded yet."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL.Image import Image

from perdure.settings.spec import Kind

Content = Path | bytes | Image | np.ndarray | str


class Record(NamedTuple):
    """One input. A `str` content is always a text, never a path."""

    content: Content
    label: str | None
    name: str
    """What `predict` prints as the input: a file's path, or the text itself."""
    place: str
    """Where a message points: a file, or a table and its row."""
    problem: str | None = None
    """Why a row cannot be used (no text, no label), if the reader can already tell."""


@dataclass(frozen=True)
class Source:
    """Inputs of one kind, in the user's order. `records` streams them, so images are never all in memory."""

    kind: Kind
    count: int
    records: Callable[[], Iterator[Record]]
    classes: tuple[str, ...] = ()
    """The cleaned names that occur as labels, sorted."""
    notes: tuple[str, ...] = ()
    """What the user should be told: the split that was read, empty class folders."""
    tabular: bool = False
    """The labels are a table's column, which may be the wrong one."""
