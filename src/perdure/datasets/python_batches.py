"""The files of CIFAR's "python version", walked as data: no instruction in them is carried out."""

from pathlib import Path
from pickletools import genops
from typing import Any

import numpy as np

from perdure.datasets.dataset import damaged
from perdure.files.atomic import explained

_KEYS = (
    *("data", "labels", "fine_labels", "coarse_labels", "filenames", "batch_label"),
    *("fine_label_names", "coarse_label_names"),
)
_FLAGS = {"NEWTRUE": True, "NEWFALSE": False}


class Batch:
    """A file's one dictionary, as the constants that follow each of CIFAR's keys."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.constants: dict[str, list[Any]] = {}
        current: list[Any] = []
        with explained(f"read {path}", "Check its permissions."):
            content = path.read_bytes()
        try:
            for opcode, value, _ in genops(content):
                value = value.decode("latin-1") if isinstance(value, bytes | bytearray) else value
                if value in _KEYS:
                    current = self.constants[value] = []
                elif opcode.name in _FLAGS:
                    current.append(_FLAGS[opcode.name])
                elif any(kind in opcode.name for kind in ("INT", "STRING", "UNICODE", "BYTE")):
                    current.append(value)
        except ValueError as error:
            raise damaged(path, str(error)) from error

    def listed(self, key: str, kind: type) -> list[Any]:
        if not (values := [value for value in self.constants.get(key, ()) if type(value) is kind]):
            raise damaged(self.path, f"it has no {key!r}")
        return values

    def rows(self, width: int) -> np.ndarray:
        """The array under `data`, uint8 (N, width)."""
        blob = max(self.listed("data", str), key=len)
        constants = self.constants["data"]
        if len(blob) % width or "u1" not in constants:
            raise damaged(self.path, f"its images are not rows of {width:,} bytes")
        # NumPy marks an array that is stored column by column with a flag before the bytes, or a letter after them.
        by_column = constants[constants.index(blob) - 1] is True or "F" in constants
        values = np.frombuffer(blob.encode("latin-1", "replace"), np.uint8)
        return values.reshape((-1, width), order="F" if by_column else "C")
