"""Training a head on features, real or generated, with no pass through the backbone."""

from collections.abc import Callable

import torch
from torch import Tensor

from perdure.core.part import Part, Step
from perdure.core.stage import Fit, Phase
from perdure.core.task import Examples
from perdure.ops.transfer import rows_of, sent
from perdure.settings.spec import TrainSpec


class Feed(Part):
    """Fills each batch from a table of features, which is made afresh for every epoch."""

    def __init__(
        self, table: Callable[[], Tensor], labels: Tensor, weights: Tensor | None = None, repeats: int = 1
    ) -> None:
        """The loss is the mean over the rows by these `weights`. Each row is scored `repeats` times in its step."""
        super().__init__()
        self.table, self.labels, self.repeats = table, labels, repeats
        self.weights = torch.ones(len(labels)) if weights is None else weights / weights.mean()
        self._features: Tensor | None = None

    def stage(self, name: str, phase: Phase, train: TrainSpec, *parts: Part) -> Fit:
        rows = Examples(torch.empty(len(self.labels), 0), self.labels, encoded=True)
        return Fit(name, phase, train, (self, *parts), rows, head_only=True)

    def batch(self, step: Step) -> None:
        if self._features is None:
            self._features = self.table()
        step.rows = rows = step.rows.repeat(self.repeats)
        table = (self._features, self.labels, self.weights)
        step.inputs, step.labels, weights = (sent(rows_of(column, rows), step.net.device) for column in table)
        step.shares = weights / len(rows)

    def epoch_end(self, step: Step) -> None:
        self._features = None
