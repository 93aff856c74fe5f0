import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.data.holdout import divide
from perdure.store.marks import Marks

NONE = Marks.joined([])
pairs = st.lists(st.tuples(st.integers(0, 150), st.integers(0, 2)), min_size=1, max_size=90)


def marks(rows):
    keys, classes = zip(*rows, strict=True)
    return Marks(np.array(keys, np.uint64), np.array(classes))


def split(batch, learned=NONE, probe=NONE, **changes):
    return divide(batch, learned, probe, **{"most": 20, "room": 20, "frozen": True, "salt": 1} | changes)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(batches=st.lists(pairs, min_size=1, max_size=4), frozen=st.booleans())
def test_whatever_repeats_the_probe_holds_only_untrained_inputs_once_and_within_its_room(batches, frozen):
    learned, probe, trained = NONE, NONE, set()
    for batch in map(marks, batches):
        division = split(batch, learned, probe, most=4, room=4, frozen=frozen)
        trained |= set(batch.fingerprints[division.train].tolist())
        probe = Marks.joined([probe[division.staying], batch[division.kept]])
        held = [*probe.fingerprints.tolist(), *batch.fingerprints[division.spent].tolist()]
        assert len(held) == len(set(held))
        assert not trained & set(held)
        assert np.bincount(probe.classes, minlength=1).max() <= 4
        assert set(batch.classes) <= {*batch.classes[division.train], *learned.classes}
        learned = Marks.joined([learned, batch[division.unlearned]])


def test_a_third_is_held_out_up_to_twenty():
    batch = marks([(1000 * label + i, label) for label, size in enumerate([1, 2, 3, 31, 500]) for i in range(size)])
    assert np.bincount(batch.classes[split(batch).kept]).tolist() == [0, 0, 1, 10, 20]
    assert np.bincount(batch.classes[split(batch, frozen=False).kept]).tolist() == [0, 0, 0, 6, 20]


def test_the_choice_follows_the_seed_and_not_the_order_of_the_files():
    rows = [(i, i % 2) for i in range(60)]

    def chosen(rows, salt):
        return set(marks(rows).fingerprints[split(marks(rows), salt=salt).kept].tolist())

    assert chosen(rows, 1) == chosen(rows[::-1], 1) != chosen(rows, 123456789)


def test_a_returning_class_tops_up_the_probe_and_is_still_tested_once_it_is_full():
    old = marks([(i, 0) for i in range(15)])
    division = split(marks([(100 + i, 0) for i in range(36)]), old, old)
    assert (len(division.kept), len(division.spent), len(division.train)) == (5, 7, 24)


def test_old_examples_are_skipped_by_statistics_and_rehearsed_by_training():
    old = marks([(i, 0) for i in range(10)])
    batch = Marks.joined([old, marks([(50, 1)])])
    assert split(batch, old, old[np.arange(2)]).train.tolist() == [10]
    assert split(batch, old, old[np.arange(2)], frozen=False).train.tolist() == list(range(2, 11))


def test_a_corrected_label_takes_the_input_out_of_the_probe():
    old = marks([(7, 0), (8, 0)])
    division = split(marks([(7, 1)]), old, old)
    assert (division.staying.tolist(), division.train.tolist(), division.former.tolist()) == ([1], [0], [0])


def test_a_class_that_arrives_two_at_a_time_still_fills_its_share_of_the_probe():
    learned, probe = NONE, NONE
    for month in range(12):
        batch = marks([(2 * month, 0), (2 * month + 1, 0)])
        probe = Marks.joined([probe, batch[split(batch, learned, probe).kept]])
        learned = Marks.joined([learned, batch])
    assert len(probe) == 8
