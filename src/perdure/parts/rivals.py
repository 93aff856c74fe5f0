"""Which classes compete in the loss."""

import torch
from torch import Tensor

from perdure.core.net import Net
from perdure.core.part import Part, Step
from perdure.ops.transfer import sent


def others(net: Net, classes: Tensor) -> Tensor:
    """True for each of the net's classes but these."""
    return sent(torch.ones(len(net.classes), dtype=torch.bool).index_fill_(0, classes, False), net.device)


class Among(Part):
    """Cross-entropy covers these classes alone."""

    def __init__(self, net: Net, classes: Tensor) -> None:
        super().__init__()
        self.others = others(net, classes)

    def batch(self, step: Step) -> None:
        step.excluded = self.others.expand(len(step.labels), -1)
