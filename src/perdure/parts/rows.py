"""The rows of a head that belong to old classes."""

from itertools import groupby

from torch import nn

from perdure.core.net import Net
from perdure.core.part import Part, Step
from perdure.core.task import Task

SPARE = "spare."
"""Starts the names of a head's weights that serve training alone."""


def rows_by_class(head: nn.Module) -> list[str]:
    """The names of the weights that have one row a class."""
    return [name for name, _ in head.named_parameters() if name.endswith(("weight", "bias")) and SPARE not in name]


def absent(net: Net, task: Task) -> list[slice]:
    """The old classes that the task does not teach, as spans, which index a tensor without copying it."""
    names = set(task.classes)
    runs = [list(run) for taught, run in groupby(range(task.known), lambda k: net.classes[k] in names) if not taught]
    return [slice(run[0], run[-1] + 1) for run in runs]


class KeepRows(Part):
    """Puts these rows of the head back after each step, so that neither momentum nor weight decay moves them."""

    def __init__(self, spans: list[slice]) -> None:
        super().__init__()
        self.spans = spans

    def gradient(self, step: Step) -> None:
        weights = [step.net.head.get_parameter(name).detach() for name in rows_by_class(step.net.head)]
        self._kept = [(weight[span], weight[span].clone()) for weight in weights for span in self.spans]

    def update(self, step: Step) -> None:
        for rows, before in self._kept:
            rows.copy_(before)
