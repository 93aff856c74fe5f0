import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.auditing.matrix import figures

NAN = np.nan


def test_a_task_that_falls_from_90_to_50_is_forgotten_by_40():
    result = figures(np.array([[0.9, NAN], [0.5, 0.8]]))
    assert result.incremental_accuracies == pytest.approx([0.9, 0.65])
    assert result.model_dump(exclude={"matrix", "incremental_accuracies"}) == pytest.approx(
        {
            "final_accuracy": 0.65,
            "learning_accuracy": 0.85,
            "new_class_accuracy": 0.8,
            "retention": -0.2,
            "backward_transfer": -0.4,
            "forgetting": 0.4,
            "average_incremental_accuracy": 0.775,
            "spread": 0.15,
        }
    )
    assert result.matrix == [[0.9, None], [0.5, 0.8]]


def test_forgetting_is_measured_from_the_best_earlier_accuracy_and_can_be_negative():
    result = figures(np.array([[0.5, NAN, NAN], [0.8, 0.4, NAN], [0.7, 0.9, 0.6]]))
    assert (result.forgetting, result.backward_transfer) == pytest.approx(((0.1 - 0.5) / 2, (0.2 + 0.5) / 2))


def test_a_large_first_task_weighs_more_in_accuracy_and_not_in_forgetting():
    result = figures(np.array([[0.9, NAN], [0.5, 0.8]]), np.array([30, 10]))
    assert (result.final_accuracy, result.learning_accuracy, result.forgetting) == pytest.approx((0.575, 0.875, 0.4))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(tasks=st.integers(1, 8), seed=st.integers(0, 1000))
def test_the_identities_between_the_figures_hold_whatever_is_above_the_diagonal(tasks, seed):
    matrix = np.random.default_rng(seed).random((tasks, tasks))
    result = figures(matrix)
    assert result.retention == pytest.approx(result.backward_transfer * (tasks - 1) / tasks)
    assert result.forgetting >= -result.backward_transfer - 1e-12
    assert result.model_dump(exclude={"matrix"}) == figures(np.tril(matrix)).model_dump(exclude={"matrix"})
