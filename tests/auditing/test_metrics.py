import numpy as np
import pytest

from perdure.auditing.metrics import calibration_error, confusions


def test_confusions_are_counted_and_the_commonest_comes_first():
    found = confusions("abc", np.array([0, 0, 0, 1, 1, 2]), np.array([0, 2, 2, 1, 0, 2]))
    assert [(x.label, x.predicted, x.count, x.n) for x in found] == [("a", "c", 2, 3), ("b", "a", 1, 2)]


def test_calibration_error_weights_each_bin_by_its_examples():
    confidences, right = np.array([1.0, 1.0, 0.94, 0.55]), np.array([True, False, True, True])
    assert calibration_error(confidences, right) == pytest.approx(0.75 * (0.98 - 2 / 3) + 0.25 * 0.45)
