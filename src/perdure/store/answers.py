"""A version's answers on its held-out examples, as a file. Later updates are compared with them."""

from collections.abc import Sequence

import numpy as np
import safetensors.numpy

from perdure.auditing.answers import blank
from perdure.auditing.evidence import Baseline
from perdure.store.marks import UNKNOWN, Marks
from perdure.store.records import Version
from perdure.store.store import Store

COMPARED = ("label", "rival", "lead", "rival_confidence", "ctl", "log_tlr")
"""Besides the prediction, the fields that a later update reads."""


def dump_answers(fingerprints: np.ndarray, records: np.ndarray, named: Sequence[int]) -> bytes:
    """`named` are the classes that the version was found to let slip."""
    fields = {name: records[name].copy() for name in COMPARED}
    return Marks(fingerprints, records["prediction"].astype(np.int64)).dump(named=np.array(named, np.int64), **fields)


def read_baseline(store: Store, version: Version, fingerprints: np.ndarray) -> Baseline:
    """What the version answered for these examples, with blanks for those it never met."""
    arrays = safetensors.numpy.load(store.read(version.files.answers))
    rows = Marks(arrays["fingerprints"], arrays["classes"]).find(fingerprints)
    met, records = rows != UNKNOWN, blank(len(rows))
    records["prediction"][met] = arrays["classes"][rows[met]]
    for name in COMPARED:
        records[name][met] = arrays[name][rows[met]]
    return Baseline(version.number, len(version.classes), records, tuple(map(int, arrays["named"])))
