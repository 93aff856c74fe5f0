"""Dividing a batch into what trains and what is held out, so that no input is ever on both sides."""

from dataclasses import dataclass

import numpy as np

from perdure.store.marks import UNKNOWN, Marks, scrambled

ONE_IN = {True: 3, False: 5}
"""How much is held out, by whether the backbone is frozen. A frozen model is served with its held-out examples too."""


@dataclass(frozen=True)
class Division:
    """Positions in the batch, except where said."""

    train: np.ndarray
    kept: np.ndarray
    """Held out, and added to the probe."""
    spent: np.ndarray
    """Held out for this update alone, because the probe has no room."""
    staying: np.ndarray
    """Positions in the probe, without those inputs that the batch gives another label."""
    unlearned: np.ndarray
    """Examples that the model has not met with this label."""
    former: np.ndarray
    """For every example, the other class that the model learned it as, or UNKNOWN."""


def divide(batch: Marks, learned: Marks, probe: Marks, *, most: int, room: int, frozen: bool, salt: int) -> Division:
    """Hold out up to `most` examples of each class, and keep them while the probe has fewer than `room` of it.

    The choice follows from the fingerprints and `salt`, not from the order of the files.
    """
    unlearned = ~np.isin(batch.pairs(), learned.pairs())
    earlier = learned.look_up(batch.fingerprints)
    former = np.where(unlearned, earlier, UNKNOWN)
    staying = np.flatnonzero(~np.isin(probe.fingerprints, batch.fingerprints[former != UNKNOWN]))

    distinct = np.unique(batch.pairs(), return_index=True)[1]
    _, twins, labels_of = np.unique(batch.fingerprints[distinct], return_inverse=True, return_counts=True)
    # An input with two labels has no right answer, and one that was learned before is no test.
    fresh = distinct[(labels_of[twins] == 1) & (earlier[distinct] == UNKNOWN)]
    fresh = fresh[np.lexsort((scrambled(batch.fingerprints[fresh] ^ np.uint64(salt)), batch.classes[fresh]))]
    classes = batch.classes[fresh]
    rank = np.arange(len(fresh)) - np.searchsorted(classes, classes)
    size = batch.classes.max() + 1
    count, before, taken = (
        np.bincount(x, minlength=size)[classes] for x in (classes, learned.classes, probe.classes[staying])
    )
    # A class that arrives two examples at a time still earns its share of the probe.
    owed = np.minimum(np.minimum(room, (before + count) // ONE_IN[frozen]) - taken, count // 2)
    held = rank < np.minimum(most, np.maximum(count // ONE_IN[frozen], owed))
    kept = held & (rank < room - taken)

    withheld = np.concatenate([batch.fingerprints[fresh[held]], probe.fingerprints[staying]])
    # Statistics would count an old example twice. A network in training gains from meeting it again.
    train = ~np.isin(batch.fingerprints, withheld) & (unlearned | (not frozen))
    return Division(np.flatnonzero(train), fresh[kept], fresh[held & ~kept], staying, np.flatnonzero(unlearned), former)
