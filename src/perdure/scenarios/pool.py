"""A benchmark's examples before they are cut: the training split, then the test split, numbered in one run."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from perdure import progress
from perdure.core.net import Backbone
from perdure.core.task import Inputs
from perdure.data import splits
from perdure.data.files import existing
from perdure.data.intake import fingerprint, reduced
from perdure.data.labels import check_case
from perdure.data.read import read_labelled
from perdure.data.source import Source
from perdure.data.spool import Spool
from perdure.datasets import catalogue
from perdure.datasets.dataset import Dataset
from perdure.errors import PerdureError, listing
from perdure.scenarios import inputs
from perdure.scenarios.spec import OWN_DATA
from perdure.settings.limits import WRONG_COLUMN, check_class_count
from perdure.settings.spec import Intake, Kind

SAMPLED = 1000
"""How many of a published set's images go into its digest."""
GLANCE = {"image": 16, "text": 20_000}
"""The size at which the user's inputs are compared, to find duplicates."""


@dataclass(frozen=True)
class Pool:
    kind: Kind
    classes: tuple[str, ...]
    labels: np.ndarray
    train: np.ndarray
    test: np.ndarray
    """Like `train`, the numbers of the examples to use."""
    groups: tuple[tuple[int, ...], ...]
    digest: str
    content: Dataset | Sequence[Source]

    @contextmanager
    def opened(self, backbone: Backbone, device: torch.device, scratch: Path) -> Iterator[Inputs]:
        """Every example's input, as this backbone takes it."""
        if isinstance(self.content, Dataset):
            yield inputs.of_images(self.content.train.images, self.content.test.images, backbone, device)
            return
        with closing(Spool(scratch, backbone)) as spool:
            for source in self.content:
                spool.take_in(source, skip_bad=False)
            yield spool


def load(dataset: str, folder: Path | None, read: Callable[..., Source] = read_labelled) -> Pool:
    if dataset != OWN_DATA:
        return _published(catalogue.load(dataset, folder))
    if folder is None:
        raise PerdureError("This benchmark cuts your own data into tasks. Name its folder or table with --data.")
    sources = [read(folder, split="train")]
    check_class_count(sources[0].classes, WRONG_COLUMN)
    if _has_test_split(existing(folder)):
        sources.append(read(folder, split="test", kind=sources[0].kind))
        check_case(sources[1].classes, sources[0].classes)
    return _own(sources)


def _published(dataset: Dataset) -> Pool:
    labels = np.concatenate([dataset.train.labels, dataset.test.labels])
    digest = hashlib.sha256(repr(dataset.classes).encode() + labels.tobytes())
    for images in (dataset.train.images, dataset.test.images):
        for image in map(images.__getitem__, range(0, len(images), 1 + len(images) // SAMPLED)):
            digest.update(image.name.encode() if isinstance(image, Path) else np.asarray(image).tobytes())
    train, test = np.split(np.arange(len(labels)), [len(dataset.train.labels)])
    return Pool("image", dataset.classes, labels, train, test, dataset.groups, digest.hexdigest(), dataset)


def _has_test_split(path: Path) -> bool:
    try:
        return path.is_dir() and splits.find(path, "test")[:2] != splits.find(path, "train")[:2]
    except PerdureError:
        return False


def _own(sources: list[Source]) -> Pool:
    """Reads every input once, so that a bad one is found before any training."""
    classes, kind = sources[0].classes, sources[0].kind
    positions, glance = {name: place for place, name in enumerate(classes)}, Intake(kind=kind, size=GLANCE[kind])
    found = []
    for source in sources:
        for note in source.notes:
            progress.note(note)
        with progress.bar("Checking", source.count) as advance:
            for record, item in reduced(source, glance, skip_bad=False):
                found.append((fingerprint(item, glance) >> 1, positions.get(str(record.label), -1)))
                advance(1)
    keys, labels = np.array(found).T
    train, test = np.split(np.arange(len(labels)), [sources[0].count])
    if len(sources) == 1:
        progress.note("The data has no test split, so a fifth of each class is set aside as one.")
        train, test = _set_aside(keys, labels)
    elif unknown := sorted(set(sources[1].classes) - set(classes)):
        progress.note(f"Left out classes that only the test split has: {listing(unknown)}.")
    digest = hashlib.sha256(repr(classes).encode() + keys.tobytes() + labels.tobytes()).hexdigest()
    return Pool(kind, classes, labels, train, test[labels[test] >= 0], (), digest, sources)


def _set_aside(keys: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows to train and to test on, chosen by content, with no input on both sides."""
    distinct = np.unique(keys, return_index=True)[1]
    members = (distinct[labels[distinct] == label] for label in np.unique(labels))
    test = np.sort(np.concatenate([rows[: max(len(rows) // 5, int(len(rows) > 1))] for rows in members]))
    return np.flatnonzero(~np.isin(keys, keys[test])), test
