"""5-Datasets (Ebrahimi et al., 2020): several sets as one, each a task of its own."""

from collections.abc import Mapping

import numpy as np

from perdure.datasets.dataset import Dataset, Split, joined

_SIDE = 32


def combined(sets: Mapping[str, Dataset]) -> Dataset:
    """The sets in the order given, at 32 x 32 x 3. A class is named after its set and itself: "SVHN 7"."""
    classes: list[str] = []
    train, test, groups = [], [], []
    for title, dataset in sets.items():
        first = len(classes)
        classes += [f"{title} {name}" for name in dataset.classes]
        groups.append(tuple(range(first, len(classes))))
        train.append(_conformed(dataset.train, first))
        test.append(_conformed(dataset.test, first))
    return Dataset(tuple(classes), joined(train), joined(test), tuple(groups))


def _conformed(split: Split, first_label: int) -> Split:
    images = np.asarray(split.images)
    margin = (_SIDE - images.shape[1]) // 2
    padded = np.pad(images, ((0, 0), (margin, margin), (margin, margin), (0, 0)))
    return Split(np.broadcast_to(padded, (len(images), _SIDE, _SIDE, 3)), split.labels + first_label)
