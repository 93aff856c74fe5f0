"""The figures of an accuracy matrix, where matrix[i, j] is the accuracy on task j after task i."""

import numpy as np

from perdure.settings.spec import Spec


class Figures(Spec):
    """Final, learning and incremental accuracy weight the tasks. Backward transfer and forgetting divide by T - 1."""

    final_accuracy: float
    learning_accuracy: float
    """Each task's accuracy just after it was learned."""
    new_class_accuracy: float | None
    """The plain mean of that over the tasks after the first."""
    retention: float
    """Final less learning accuracy."""
    backward_transfer: float
    forgetting: float
    """The mean fall from each earlier task's best accuracy before the last step. It can be negative."""
    average_incremental_accuracy: float
    incremental_accuracies: list[float]
    """The accuracy on the tasks so far, after each one."""
    spread: float
    """The standard deviation of the tasks' final accuracies."""
    matrix: list[list[float | None]]


def figures(matrix: np.ndarray, weights: np.ndarray | None = None) -> Figures:
    """`weights` are the tasks' numbers of test examples. Cells above the diagonal are reported, and used in nothing."""
    tasks = len(matrix)
    weights = np.ones(tasks) if weights is None else weights
    learned, last = matrix.diagonal(), matrix[-1]
    by_step = [np.average(matrix[i, : i + 1], weights=weights[: i + 1]) for i in range(tasks)]
    learning = np.average(learned, weights=weights)
    earlier = max(tasks - 1, 1)
    return Figures(
        final_accuracy=by_step[-1],
        learning_accuracy=learning,
        new_class_accuracy=learned[1:].mean() if tasks > 1 else None,
        retention=by_step[-1] - learning,
        backward_transfer=(last - learned).sum() / earlier,
        forgetting=sum(matrix[j:-1, j].max() - last[j] for j in range(tasks - 1)) / earlier,
        average_incremental_accuracy=np.mean(by_step),
        incremental_accuracies=by_step,
        spread=last.std(),
        matrix=[[None if np.isnan(cell) else cell for cell in row] for row in matrix.tolist()],
    )
