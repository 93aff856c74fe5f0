"""The mean of the weights along one stage of training."""

import torch
from torch import Tensor, nn

from perdure.core.net import Net
from perdure.core.state import Shelf, assign


class Average(nn.Module):
    """A copy on the side, which training never sees."""

    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.mean = Shelf()
        self.register_buffer("count", torch.zeros((), dtype=torch.long))

    @torch.no_grad()
    def add(self, net: Net) -> None:
        weights = {name: weight for name, weight in net.named_parameters() if weight.requires_grad}
        self.count += 1
        if not len(self.mean):
            self.mean.put(weights)
            return
        share = 1 / int(self.count)
        for name, weight in weights.items():
            self.mean[name].lerp_(weight, share)

    def hand_over(self, net: Net) -> None:
        """Give the net the mean, and start afresh. With nothing added, the net stays as it is."""
        assign(net, self.mean.tensors())
        self.mean.clear()
        self.count.zero_()
