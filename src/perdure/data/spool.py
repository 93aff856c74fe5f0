"""A batch's inputs on disk, so that each is decoded once and memory does not grow with their number."""

import os
import tempfile
from array import array
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import Tensor

from perdure import progress
from perdure.core.net import Backbone
from perdure.data.intake import expand, fingerprint, reduced
from perdure.data.source import Source


@dataclass(frozen=True)
class Listed:
    """Where a source's usable examples are in the spool, and what they are."""

    rows: np.ndarray
    fingerprints: np.ndarray
    names: list[str]


class Spool:
    """Reduced inputs in a file that has no name, so that it is gone when the process is. Implements `Inputs`."""

    def __init__(self, folder: Path, backbone: Backbone) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (closed by `close`)
        self.folder, self._ends = folder, array("q", [0])
        self._backbone = backbone

    def close(self) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, rows: Tensor) -> Tensor:
        return self._backbone.collate([expand(self.item(row), self._backbone.intake) for row in rows.tolist()])

    def item(self, row: int) -> bytes:
        self._file.seek(self._ends[row])
        return self._file.read(self._ends[row + 1] - self._ends[row])

    def append(self, item: bytes) -> int:
        if self._file.tell() != self._ends[-1]:
            self._file.seek(0, os.SEEK_END)
        self._ends.append(self._ends[-1] + self._file.write(item))
        return len(self) - 1

    def take_in(self, source: Source, skip_bad: bool) -> Listed:
        intake, start = self._backbone.intake, len(self)
        fingerprints, names = array("Q"), []
        with progress.bar("Reading", source.count) as advance:
            for record, item in reduced(source, intake, skip_bad):
                self.append(item)
                fingerprints.append(fingerprint(item, intake))
                names.append(str(record.label))
                advance(1)
        return Listed(np.arange(start, len(self)), np.array(fingerprints, np.uint64), names)
