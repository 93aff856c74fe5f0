"""Distances between two networks' (batch, channels, height, width) feature maps."""

import torch
from torch import Tensor
from torch.nn import functional as F

FAINT = 0.1
"""After a ReLU some maps are nearly zero, and scaling those up gives slopes that wreck the network. So a map counts as
at least this share of the mean length of its example's."""


def pooled_gap(ours: Tensor, theirs: Tensor) -> Tensor:
    """POD-spatial, for each example: square, sum along each side, scale to length one, and take the distance."""
    return torch.linalg.vector_norm(_profile(ours) - _profile(theirs), dim=1)


def _profile(maps: Tensor) -> Tensor:
    squares = _channels_last(maps).square()
    return F.normalize(torch.cat([squares.sum(1), squares.sum(2)], 1).flatten(1))


def channel_gaps(ours: Tensor, theirs: Tensor) -> Tensor:
    """AFC's, as (batch, channels): square each map, scale it to length one, and take the distance."""
    return _length(_pattern(ours) - _pattern(theirs))[:, 0]


def _pattern(maps: Tensor) -> Tensor:
    squares = _channels_last(maps).flatten(1, 2).square()
    lengths = _length(squares)
    return squares / lengths.maximum(FAINT * lengths.detach().mean(2, keepdim=True))


def _length(maps: Tensor) -> Tensor:
    """Over positions. A sum is far quicker than torch's norm across memory, and the floor keeps the slope finite."""
    return (maps * maps).sum(1, keepdim=True).clamp(min=1e-24).sqrt()


def _channels_last(maps: Tensor) -> Tensor:
    """The order in which the networks hold them."""
    return maps.permute(0, 2, 3, 1).float()
