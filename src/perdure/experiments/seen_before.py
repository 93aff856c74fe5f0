"""Measuring a Bayesian head's doubt about every task of a run."""

import numpy as np
import torch

from perdure.auditing.doubt import Doubt, doubt
from perdure.core.net import Net
from perdure.core.task import Examples
from perdure.nets.mean_field import BayesianMlp
from perdure.scenarios.curriculum import Curriculum

MOST_EXAMPLES = 1000
"""Of a task. Beyond that, evenly spaced ones are measured."""


def seen_before(net: Net, curriculum: Curriculum, scored: Examples, held_out: Examples, index: int) -> Doubt | None:
    """After the task of this index. None for a head that has no posterior."""
    if not isinstance(head := net.head, BayesianMlp):
        return None

    def information(examples: Examples, chosen: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(chosen)
        sample = examples.take(torch.from_numpy(rows[:: 1 + (len(rows) - 1) // MOST_EXAMPLES or 1]))
        return head.information(net.all_features(sample).to(net.device)).cpu().numpy()

    return doubt(
        [information(scored, curriculum.scored.tasks == task) for task in range(curriculum.tasks)],
        [information(held_out, curriculum.held_out.tasks == task) for task in range(index + 1)],
    )
