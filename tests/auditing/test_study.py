import pytest

from perdure.auditing.study import difference


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        ([1, 2, 1.5], "higher"),
        ([-1, -2, -1.5], "lower"),
        ([1, 2, 3], "inconclusive"),
        ([0, 0], "inconclusive"),
        ([9], "single pair"),
    ],
)
def test_a_difference_counts_only_if_its_interval_leaves_out_zero(values, verdict):
    assert difference(values).verdict == verdict
