"""A peer gets perdure's networks as its own users would write them."""

import copy

from torch import nn

from perdure.ops.winograd import Convolution


def plain_copy[M: nn.Module](network: M) -> M:
    """With torch's own convolutions."""
    network = copy.deepcopy(network)
    for layer in network.modules():
        if isinstance(layer, Convolution):
            layer.__class__ = nn.Conv2d
    return network
