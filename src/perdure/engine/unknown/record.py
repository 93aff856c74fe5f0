"""What a net keeps of its known examples, in `Net.familiar`."""

import torch
from torch import Tensor

from perdure.core.net import Net
from perdure.core.state import Shelf, unpack
from perdure.core.task import Examples
from perdure.ops import moments
from perdure.ops.moments import Moments
from perdure.ops.novelty import polar

LABEL, DISTANCE, ODDS = range(3)
"""The columns of the known examples' measurements. The odds are NaN for an example that the head has learned."""


def recall(net: Net) -> Shelf:
    stored = Shelf()
    stored.put({"known": torch.empty(0, 3)})
    if len(net.familiar):
        unpack(stored, net.familiar)
    return stored


def class_moments(net: Net, stored: Shelf) -> Moments:
    """With room for the net's classes."""
    width = polar(torch.ones(1, 1), net.backbone.width).shape[1]
    recalled = moments.empty(len(net.classes), width, "pooled", net.device)
    if "counts" in stored:
        classes = len(stored["counts"])
        recalled.counts[:classes], recalled.means[:classes] = stored["counts"], stored["means"]
        moments.unpack_(recalled.scatter, stored["triangles"])
    return recalled


def remember(stored: Shelf, gathered: Moments) -> None:
    stored.put({"counts": gathered.counts, "means": gathered.means, "triangles": moments.pack(gathered.scatter)})


def partly_met(stored: Shelf) -> Tensor:
    return stored["partial"] if "partial" in stored else torch.empty(0, dtype=torch.long)


def lead(net: Net, features: Tensor) -> Tensor:
    """The mean lead of the best calibrated logit over the second."""
    scores = net.scores(Examples(features, torch.zeros(len(features)), encoded=True))
    best = scores.topk(min(2, scores.shape[1])).values
    return ((best[:, 0] - best[:, -1]).mean() / net.temperature.cpu()).clamp(min=1e-6)
