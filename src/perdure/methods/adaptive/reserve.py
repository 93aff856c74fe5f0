"""The last block that `auto` does not serve, and its statistics."""

import torch
from torch import Tensor, nn

from perdure.core.net import Net
from perdure.core.state import Shelf, assign
from perdure.core.task import Examples
from perdure.methods.frozen.estimators import Estimators


class Reserve(nn.Module):
    """`auto` keeps two last blocks, the pretrained one and the adapted one. The net has one, and this has the other."""

    adapted: Tensor
    """Whether this is the adapted one."""

    def __init__(self, estimators: Estimators) -> None:
        super().__init__()
        self.estimators, self.block = estimators, Shelf()
        self.register_buffer("adapted", torch.tensor(False))

    def __bool__(self) -> bool:
        return len(self.block) > 0

    def take_block(self, net: Net) -> None:
        weights = net.backbone.state_dict()
        self.block.put({name: weights[name] for name in net.backbone.last(1) or ()})

    def swap_blocks(self, net: Net) -> None:
        waiting = self.block.tensors()
        self.take_block(net)
        assign(net.backbone, waiting)

    def learn(self, net: Net, examples: Examples) -> None:
        self.swap_blocks(net)
        self.estimators.learn(net, self.estimators.recall(net), examples)
        self.swap_blocks(net)
