"""Examples known only by their fingerprints, each marked with a class: its label, or a prediction."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

UNKNOWN = -1


@dataclass(frozen=True)
class Marks:
    fingerprints: np.ndarray
    classes: np.ndarray

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, rows: np.ndarray) -> Marks:
        return Marks(self.fingerprints[rows], self.classes[rows])

    @staticmethod
    def joined(parts: Iterable[Marks]) -> Marks:
        every = [Marks(np.empty(0, np.uint64), np.empty(0, np.int64)), *parts]
        return Marks(np.concatenate([p.fingerprints for p in every]), np.concatenate([p.classes for p in every]))

    @staticmethod
    def load(content: bytes) -> Marks:
        arrays = safetensors.numpy.load(content)
        return Marks(arrays["fingerprints"], arrays["classes"])

    def dump(self, **more: np.ndarray) -> bytes:
        return safetensors.numpy.save({"fingerprints": self.fingerprints, "classes": self.classes, **more})

    def find(self, fingerprints: np.ndarray) -> np.ndarray:
        """The first row that has each fingerprint, or UNKNOWN."""
        if not len(self):
            return np.full(len(fingerprints), UNKNOWN)
        order = self.fingerprints.argsort(kind="stable")
        rows = order[np.searchsorted(self.fingerprints, fingerprints, sorter=order).clip(max=len(self) - 1)]
        return np.where(self.fingerprints[rows] == fingerprints, rows, UNKNOWN)

    def look_up(self, fingerprints: np.ndarray) -> np.ndarray:
        """The class that each fingerprint is marked with, or UNKNOWN."""
        return moved(self.find(fingerprints), self.classes)

    def moved(self, places: np.ndarray) -> Marks:
        """With each class at its entry in `places`, and without the classes whose entry is UNKNOWN."""
        classes = moved(self.classes, places)
        return Marks(self.fingerprints, classes)[classes != UNKNOWN]

    def pairs(self) -> np.ndarray:
        """One number for each (fingerprint, class)."""
        return self.fingerprints ^ scrambled(self.classes.astype(np.uint64))


def moved(positions: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The entry of `places` at each position. UNKNOWN stays so."""
    return np.append(places, UNKNOWN)[positions]


def scrambled(numbers: np.ndarray) -> np.ndarray:
    """A one-to-one mixing of 64-bit numbers: multiplication by an odd constant, which wraps around."""
    return numbers * np.uint64(0x9E3779B97F4A7C15)
