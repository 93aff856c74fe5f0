"""The probe: a few held-out examples of each class, which stand in for the old data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import safetensors.numpy
import torch

from perdure.data.spool import Spool
from perdure.store.marks import Marks
from perdure.store.records import Files
from perdure.store.store import Store
from perdure.store.writer import Writer


class Tokens(Protocol):
    """What the frozen blocks of a backbone make of a spool's rows. Stored with the inputs, it is computed only once."""

    def __getitem__(self, rows: torch.Tensor, /) -> torch.Tensor: ...

    def keep(self, row: int, tokens: np.ndarray) -> None: ...


@dataclass(frozen=True)
class Probe:
    marks: Marks = field(default_factory=lambda: Marks.joined([]))
    features: np.ndarray | None = None
    """(examples, width), if the backbone is frozen."""
    files: Mapping[int, str] = field(default_factory=dict)
    """The stored inputs of each class."""

    @staticmethod
    def load(store: Store, files: Files) -> Probe:
        if files.probe is None:
            return Probe()
        arrays = safetensors.numpy.load(store.read(files.probe))
        return Probe(Marks(arrays["fingerprints"], arrays["classes"]), arrays.get("features"), files.probe_inputs)

    def inputs(self, store: Store, label: int) -> dict[int, bytes]:
        """A class's reduced inputs, by fingerprint."""
        return _items(safetensors.numpy.load(store.read(self.files[label]))) if label in self.files else {}

    def spool(self, store: Store, spool: Spool, tokens: Tokens | None = None) -> np.ndarray:
        """Copy the inputs to the spool, a class at a time, and return their rows there."""
        rows = {}
        for name in self.files.values():
            arrays = safetensors.numpy.load(store.read(name))
            for place, (key, item) in enumerate(_items(arrays).items()):
                rows[key] = spool.append(item)
                if tokens is not None and "tokens" in arrays:
                    tokens.keep(rows[key], arrays["tokens"][place])
        return np.array([rows[key] for key in self.marks.fingerprints.tolist()], np.int64)

    def save(self, writer: Writer) -> str | None:
        if not len(self.marks):
            return None
        features = {} if self.features is None else {"features": self.features}
        return writer.put(self.marks.dump(**features), private=True)

    def renewed_files(
        self, writer: Writer, marks: Marks, spool: Spool, rows: Mapping[int, int], tokens: Tokens | None = None
    ) -> dict[int, str]:
        """Files for the next probe, `marks`, whose new inputs are at these `rows` of the spool, by fingerprint.

        With `tokens`, the old ones must be there too.
        """
        files = {}
        for label in np.unique(marks.classes).tolist():
            keys = marks.fingerprints[marks.classes == label]
            if np.array_equal(keys, self.marks.fingerprints[self.marks.classes == label]):
                files[label] = self.files[label]
                continue
            old = self.inputs(writer, label)
            items = [old[key] if key in old else spool.item(rows[key]) for key in keys.tolist()]
            arrays = {
                "fingerprints": keys,
                "ends": np.cumsum([len(item) for item in items]),
                "bytes": np.frombuffer(b"".join(items), np.uint8),
            }
            if tokens is not None:
                arrays["tokens"] = tokens[torch.tensor([rows[key] for key in keys.tolist()])].numpy()
            files[label] = writer.put(safetensors.numpy.save(arrays), private=True)
        return files


def _items(arrays: Mapping[str, np.ndarray]) -> dict[int, bytes]:
    items = np.split(arrays["bytes"], arrays["ends"][:-1])
    return {key: item.tobytes() for key, item in zip(arrays["fingerprints"].tolist(), items, strict=True)}
