"""The training examples that describe a batch."""

from dataclasses import replace

import torch
from torch import Tensor

from perdure.core.net import Net
from perdure.core.task import Examples
from perdure.ops.moments import Moments
from perdure.ops.novelty import polar

SAMPLED, SAMPLED_FREE, FEWEST_A_CLASS = 512, 8192, 8
"""Training examples that describe a batch: where they must be encoded for that, where they are anyway, and at least."""
WATCHED = 32
"""Those on which a shift of the features is measured."""
STALE = 0.25
"""A mean goes stale when features shift by this share of the variance within a class."""


class Sample:
    """Some training examples of each class, whose features are taken as a frozen method encodes them, or else later."""

    def __init__(self, examples: Examples, frozen: bool) -> None:
        order = torch.randperm(len(examples), generator=torch.Generator().manual_seed(0))
        labels, by_class = examples.labels[order].sort(stable=True)
        most = max(FEWEST_A_CLASS, (SAMPLED_FREE if frozen else SAMPLED) // max(len(labels.unique()), 1))
        ranks = torch.arange(len(labels)) - torch.searchsorted(labels, labels)
        self._rows = order[by_class][ranks < most].sort().values
        self._heard: dict[int, Tensor] = {}
        self.examples = replace(examples, listener=self._hear) if frozen else examples
        """To hand to the method."""
        self._few = examples.take(order[:WATCHED])
        self._before: Tensor | None = None

    def watch(self, net: Net) -> None:
        """Before the backbone is trained, so that `moved` can tell."""
        self._before = net.all_features(self._few)

    def moved(self, net: Net, classes: Moments) -> bool:
        """Whether features shifted by much, beside the spread within a class. Unwatched, they may have."""
        if self._before is None or (now := net.all_features(self._few)).shape != self._before.shape:
            return True
        if not len(now):
            return False
        shift = (polar(now, net.backbone.width) - polar(self._before, net.backbone.width)).square().sum(1).mean()
        return bool(shift * classes.counts.sum().cpu() > STALE * classes.scatter[0].trace().cpu())

    def _hear(self, rows: Tensor, features: Tensor) -> None:
        wanted = torch.isin(rows, self._rows)
        self._heard.update(zip(rows[wanted].tolist(), features[wanted.to(features.device)].cpu(), strict=True))

    def encoded(self, net: Net) -> Examples:
        sample = self.examples.take(self._rows)
        if not 0 < len(sample) == len(self._heard):
            return net.encoded(sample)
        return Examples(torch.stack([self._heard[row] for row in self._rows.tolist()]), sample.labels, encoded=True)
