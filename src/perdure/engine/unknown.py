"""What lets any net say that an input resembles no known class. Every step renews it, whatever the method."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from perdure.core.net import BLOCK, ENOUGH_CLASSES, ENOUGH_EXAMPLES, Net
from perdure.core.state import Shelf, pack, unpack
from perdure.core.task import Examples
from perdure.ops import moments
from perdure.ops.moments import Moments
from perdure.ops.novelty import Distances, distance_weight, odds_against, polar, threshold

SAMPLED, SAMPLED_FREE = 512, 8192
"""Training examples that describe a batch's classes: where they must be encoded for that, and where they are anyway."""
FEWEST_A_CLASS, FEWEST, PLENTY = 8, 5, 100
"""In that sample; known examples for any threshold; and for one that needs no help from earlier updates."""
LABEL, DISTANCE, ODDS = range(3)
"""The columns of the known examples' measurements. The odds are NaN for an example that the head has learned."""
LEAST_SPREAD, ROUNDING = 0.05, 1e-3


class Sample:
    """Some training examples of each class, whose features are taken as a frozen method encodes them, or else later."""

    def __init__(self, examples: Examples, frozen: bool) -> None:
        order = torch.randperm(len(examples), generator=torch.Generator().manual_seed(0))
        labels, by_class = examples.labels[order].sort(stable=True)
        most = max(FEWEST_A_CLASS, (SAMPLED_FREE if frozen else SAMPLED) // max(len(labels.unique()), 1))
        self._rows = (
            order[by_class][torch.arange(len(labels)) - torch.searchsorted(labels, labels) < most].sort().values
        )
        self._heard: dict[int, Tensor] = {}
        self.examples = replace(examples, listener=self._hear) if frozen else examples
        """To hand to the method."""

    def _hear(self, rows: Tensor, features: Tensor) -> None:
        wanted = torch.isin(rows, self._rows)
        self._heard.update(zip(rows[wanted].tolist(), features[wanted.to(features.device)].cpu(), strict=True))

    def encoded(self, net: Net) -> Examples:
        sample = self.examples.take(self._rows)
        if not 0 < len(sample) == len(self._heard):
            return net.encoded(sample)
        return Examples(torch.stack([self._heard[row] for row in self._rows.tolist()]), sample.labels, encoded=True)


@torch.no_grad()
def renew(net: Net, sample: Sample, held_out: Examples, frozen: bool) -> None:
    """Take in a batch that the calibrated net has learned, and measure the held-out examples, which are known ones."""
    if net.backbone.batch_statistics:
        return
    gathered, earlier = _recall(net)
    train, held = sample.encoded(net), net.encoded(held_out)
    if not frozen:
        # The backbone has moved. Old statistics stay only for the classes of which there is no example to encode.
        total = gathered.counts.sum().clamp(min=1)
        gathered.counts[torch.cat([train.labels, held.labels])] = 0
        gathered.means[gathered.counts == 0] = 0
        gathered.scatter.mul_(gathered.counts.sum() / total)
    for examples in (train,) if frozen else (train, held):
        for features, labels in net.encode(examples):
            moments.add_(gathered, polar(features, net.backbone.width), labels)
    if not gathered.counts.any():
        return
    distances = Distances(gathered)
    known = _measure(net, distances, held, members=not frozen)
    if len(net.classes) > 1:
        known[:, ODDS] = odds_against(net.scores(held) / net.temperature.cpu())
    known = known[known[:, DISTANCE].isfinite()]
    if len(known) < PLENTY or len(known[:, LABEL].unique()) < min(ENOUGH_CLASSES, len(net.classes)):
        known = torch.cat([known, earlier[~torch.isin(earlier[:, LABEL], known[:, LABEL])][:PLENTY]])
    if len(known) < ENOUGH_EXAMPLES:
        known = torch.cat([known, _measure(net, distances, train, members=True)])
    stored = Shelf()
    stored.put({"counts": gathered.counts, "means": gathered.means, "triangles": moments.pack(gathered.scatter)})
    stored.put({"known": known[known[:, DISTANCE].isfinite()]})
    net.familiar = pack(stored).to(net.device)


def _measure(net: Net, distances: Distances, examples: Examples, members: bool) -> Tensor:
    """A row for each example, with no odds yet. The only member of a class has no distance."""
    known = torch.full((len(examples), 3), torch.nan)
    known[:, LABEL] = examples.labels
    for rows, (features, labels) in zip(known.split(BLOCK), net.encode(examples), strict=False):
        rows[:, DISTANCE] = distances(polar(features, net.backbone.width), labels if members else None)
    return known


def _recall(net: Net) -> tuple[Moments, Tensor]:
    """The moments, with room for the net's classes, and the known examples' measurements."""
    width = polar(torch.ones(1, 1), net.backbone.width).shape[1]
    recalled, stored = moments.empty(len(net.classes), width, "pooled", net.device), Shelf()
    if not len(net.familiar):
        return recalled, torch.empty(0, 3)
    unpack(stored, net.familiar)
    classes = len(stored["counts"])
    recalled.counts[:classes], recalled.means[:classes] = stored["counts"], stored["means"]
    moments.unpack_(recalled.scatter, stored["triangles"])
    return recalled, stored["known"]


class Detector:
    """Scores inputs by their distance from the classes and the head's doubt, each beside that of known examples."""

    def __init__(self, net: Net, gathered: Moments, known: Tensor) -> None:
        self.width, self.distances = net.backbone.width, Distances(gathered)
        with_odds = known[known[:, ODDS].isfinite()]
        self.weight = distance_weight(len(net.classes)) if len(with_odds) >= ENOUGH_EXAMPLES else None
        """Of the distance. None where it must serve alone."""
        known = (known if self.weight is None else with_odds).to(net.device)
        self.centre, self.spread = known.mean(0), known.std(0).clamp(min=LEAST_SPREAD)
        self.known = self._combine(known[:, DISTANCE], known[:, ODDS])

    @staticmethod
    def of(net: Net) -> Detector | None:
        """None if the net has met too few examples to set a threshold."""
        gathered, known = _recall(net)
        return Detector(net, gathered, known) if len(known) >= FEWEST else None

    def novelty(self, features: Tensor, logits: Tensor, false_alarms: float) -> Tensor:
        """For each input, a score that exceeds 1 for this share of the known ones."""
        scores = self._combine(self.distances(polar(features, self.width)), odds_against(logits))
        return scores / (threshold(self.known, false_alarms) + ROUNDING)

    def _combine(self, distances: Tensor, odds: Tensor) -> Tensor:
        """Neither term is negative, so a head that is sure of a far-off input cannot hide it."""
        far, unsure = (
            F.softplus((values - self.centre[column]) / self.spread[column])
            for column, values in ((DISTANCE, distances), (ODDS, odds))
        )
        return far if self.weight is None else self.weight * far + unsure
