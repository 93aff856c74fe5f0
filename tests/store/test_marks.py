import numpy as np

from perdure.store.marks import UNKNOWN, Marks


def test_stored_marks_answer_for_their_fingerprints_and_no_others():
    marks = Marks.load(Marks(np.array([2**64 - 2, 5], np.uint64), np.array([1, 0])).dump())
    asked = np.array([5, 0, 2**64 - 1, 2**64 - 2], np.uint64)
    assert marks.look_up(asked).tolist() == [0, UNKNOWN, UNKNOWN, 1]
    assert Marks.joined([]).look_up(asked).tolist() == [UNKNOWN] * 4


def test_one_input_under_two_labels_is_two_pairs():
    assert len(set(Marks(np.array([7, 7, 7], np.uint64), np.array([0, 1, 1])).pairs())) == 2
