"""What lets any net say that an input resembles no known class. Every step renews it, whatever the method."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from perdure.core.net import BLOCK, ENOUGH_CLASSES, ENOUGH_EXAMPLES, Net
from perdure.core.regrouping import Regrouping
from perdure.core.state import Shelf, pack, unpack
from perdure.core.task import Examples
from perdure.ops import moments
from perdure.ops.moments import Moments
from perdure.ops.novelty import Distances, distance_weight, odds_against, polar, threshold
from perdure.ops.pooling import pooled, regrouped

SAMPLED, SAMPLED_FREE, FEWEST_A_CLASS = 512, 8192, 8
"""Training examples that describe a batch: where they must be encoded for that, where they are anyway, and at least."""
FEWEST, PLENTY = 5, 100
"""Known examples for any threshold, and for one that needs no help from earlier updates."""
LABEL, DISTANCE, ODDS = range(3)
"""The columns of the known examples' measurements. The odds are NaN for an example that the head has learned."""
LEAST_SPREADS = (0.0, 0.05, 1.0)
"""For those columns, so that examples which are all alike do not make a trifle count."""
ROUNDING = 1e-3
ANCHORS = 32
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
        self._few = examples.take(order[:ANCHORS])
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


@torch.no_grad()
def renew(net: Net, sample: Sample, held_out: Examples, frozen: bool, given: Tensor | None = None) -> None:
    """Take in a batch that the calibrated net has learned, and measure the held-out examples, which are known ones.

    `given` are those of them that set the threshold alone, if they are enough.
    """
    if net.backbone.batch_statistics:
        return
    stored, train, held = _stored(net), sample.encoded(net), net.encoded(held_out)
    gathered = _moments(net, stored)
    stale = torch.full((len(net.classes),), not frozen and sample.moved(net, gathered))
    if "stale" in stored:
        stale[: len(stored["stale"])] |= stored["stale"]
    stale[torch.cat([train.labels, held.labels])] = False
    stored.put({"stale": stale})
    if not frozen:
        # The backbone has moved. Old statistics stay only for the classes of which there is no example to encode.
        total = gathered.counts.sum().clamp(min=1)
        gathered.counts[torch.cat([train.labels, held.labels])] = 0
        gathered.means[gathered.counts == 0] = 0
        gathered.scatter.mul_(gathered.counts.sum() / total)
    for examples in (train,) if frozen else (train, held):
        for features, labels in net.encode(examples):
            moments.add_(gathered, polar(features, net.backbone.width), labels)
    distances = Distances(gathered)
    known = _measure(net, distances, held, members=not frozen)
    if len(net.classes) > 1:
        known[:, ODDS] = odds_against(net.scores(held) / net.temperature.cpu())
    # An adopted class may have no examples, and so no mean to be near.
    known[(gathered.counts == 0).cpu()[held.labels], DISTANCE] = torch.nan
    if given is not None and _plenty(net, known[given][known[given, DISTANCE].isfinite()]):
        known = known[given]
    known = known[known[:, DISTANCE].isfinite()]
    if not _plenty(net, known):
        earlier = stored["known"]
        known = torch.cat([known, earlier[~torch.isin(earlier[:, LABEL], known[:, LABEL])][:PLENTY]])
    if len(known) < ENOUGH_EXAMPLES:
        known = torch.cat([known, _measure(net, distances, train, members=True)])
    _remember(stored, gathered)
    stored.put({"known": known[known[:, DISTANCE].isfinite()]})
    if frozen and gathered.counts.all() and len(some := train if len(train) or "anchors" in stored else held):
        # The method may solve its head again before it is served, at another scale. These will show by how much.
        # Classes with no examples come from a checkpoint, whose head keeps its scale.
        features = net.all_features(some)
        anchors = torch.stack([features[some.labels == label].mean(0) for label in some.labels.unique()[:ANCHORS]])
        stored.put({"anchors": anchors, "lead": _lead(net, anchors)})
    net.familiar = pack(stored).to(net.device)


def pool(net: Net, parts: Sequence[tuple[Net, Tensor, int]]) -> None:
    """Give a net what those that it was joined from know. Each has its classes' places and a sign, as in `pooled`."""
    stored, shelves = _stored(net), [(_stored(own), own, places, sign) for own, places, sign in parts]
    gathered = pooled(
        [(_moments(own, x), places, sign) for x, own, places, sign in shelves], len(net.classes), "pooled"
    )
    _remember(stored, gathered)
    for shelf, _, places, _ in shelves:
        shelf["known"][:, LABEL] = places[shelf["known"][:, LABEL].long()]
    stored.put({"known": torch.cat([shelf["known"] for shelf, _, _, sign in shelves if sign > 0])})
    stored.put({"partial": torch.cat([places[_partial(shelf)] for shelf, _, places, _ in shelves]).unique()})
    if "anchors" in stored:
        stored.put({"lead": _lead(net, stored["anchors"])})
    net.familiar = pack(stored).to(net.device)


def carry(net: Net, before: Tensor, after: Tensor) -> None:
    """Follow the first classes' mean features to where a change of the backbone has taken them."""
    if len(before) and "means" in (stored := _stored(net)):
        stored["means"][: len(before)] += (polar(after, net.backbone.width) - polar(before, net.backbone.width)).cpu()
        net.familiar = pack(stored).to(net.device)


def regroup(net: Net, regrouping: Regrouping) -> None:
    """For a net that still has its old classes. The anchors go, since one may be a dropped class's mean."""
    if not len(net.familiar):
        return
    before, stored = _stored(net), Shelf()
    _remember(stored, regrouped(_moments(net, before), regrouping.places, "pooled"))
    stay, labels = regrouping.labels(before["known"][:, LABEL].long())
    stored.put({"known": before["known"][stay], "stale": regrouping.reduced(before["stale"].long(), "amax").bool()})
    stored["known"][:, LABEL] = labels
    # The mean of a class that has taken in one with no examples stands for only a part of it.
    unmet = regrouping.labels(torch.cat([_partial(before), (before["counts"] == 0).nonzero()[:, 0]]))[1].unique()
    stored.put({"partial": unmet[stored["counts"].cpu()[unmet] > 0]})
    if regrouping.merged:
        stored["known"][:, ODDS] = torch.nan  # they were another head's
    net.familiar = pack(stored).to(net.device)


def _remember(stored: Shelf, gathered: Moments) -> None:
    stored.put({"counts": gathered.counts, "means": gathered.means, "triangles": moments.pack(gathered.scatter)})


def _partial(stored: Shelf) -> Tensor:
    return stored["partial"] if "partial" in stored else torch.empty(0, dtype=torch.long)


def _plenty(net: Net, known: Tensor) -> bool:
    return len(known) >= PLENTY and len(known[:, LABEL].unique()) >= min(ENOUGH_CLASSES, len(net.classes))


def _measure(net: Net, distances: Distances, examples: Examples, members: bool) -> Tensor:
    """A row for each example, with no odds yet. The only member of a class has no distance."""
    known = torch.full((len(examples), 3), torch.nan)
    known[:, LABEL] = examples.labels
    for rows, (features, labels) in zip(known.split(BLOCK), net.encode(examples), strict=False):
        rows[:, DISTANCE] = distances(polar(features, net.backbone.width), labels if members else None)
    return known


def _lead(net: Net, features: Tensor) -> Tensor:
    """The mean lead of the best calibrated logit over the second."""
    scores = net.scores(Examples(features, torch.zeros(len(features)), encoded=True))
    best = scores.topk(min(2, scores.shape[1])).values
    return ((best[:, 0] - best[:, -1]).mean() / net.temperature.cpu()).clamp(min=1e-6)


def _stored(net: Net) -> Shelf:
    stored = Shelf()
    stored.put({"known": torch.empty(0, 3)})
    if len(net.familiar):
        unpack(stored, net.familiar)
    return stored


def _moments(net: Net, stored: Shelf) -> Moments:
    """With room for the net's classes."""
    width = polar(torch.ones(1, 1), net.backbone.width).shape[1]
    recalled = moments.empty(len(net.classes), width, "pooled", net.device)
    if "counts" in stored:
        classes = len(stored["counts"])
        recalled.counts[:classes], recalled.means[:classes] = stored["counts"], stored["means"]
        moments.unpack_(recalled.scatter, stored["triangles"])
    return recalled


class Detector:
    """Scores inputs by their distance from the classes and the head's doubt, each beside that of known examples."""

    def __init__(self, net: Net, stored: Shelf) -> None:
        self.width, self.distances = net.backbone.width, Distances(_moments(net, stored))
        self.sharpness = float(stored["lead"] / _lead(net, stored["anchors"])) if "anchors" in stored else 1.0
        known = stored["known"].to(net.device)
        self.unmet = self.distances.counts == 0
        self.unmet[_partial(stored)] = True
        self.stale = stored["stale"].to(net.device) | self.unmet
        with_odds = known[known[:, ODDS].isfinite()]
        self.weight = distance_weight(len(net.classes)) if len(with_odds) >= ENOUGH_EXAMPLES else None
        """Of the distance. None where it must serve alone."""
        known = known if self.weight is None else with_odds
        self.centre, self.spread = known.mean(0), known.std(0).maximum(known.new_tensor(LEAST_SPREADS))
        self.known = self._combine(known[:, DISTANCE], known[:, ODDS])

    @staticmethod
    def of(net: Net) -> Detector | None:
        """None if the net has met too few examples to set a threshold."""
        stored = _stored(net)
        return Detector(net, stored) if len(stored["known"]) >= FEWEST else None

    def novelty(self, features: Tensor, logits: Tensor, false_alarms: float) -> Tensor:
        """For each input, a score that exceeds 1 for this share of the known ones."""
        distances, best = self.distances(polar(features, self.width)), logits.argmax(1)
        # Where the backbone has moved since a class's mean was taken, a long way from it proves nothing.
        distances = distances.minimum(self.centre[DISTANCE]).where(self.stale[best], distances)
        odds = odds_against(self.sharpness * logits).nan_to_num()
        # Nothing shows how sure the head is of a class with no examples, so it is believed if it is likely right.
        odds = odds.minimum(self.centre[ODDS]).where(self.unmet[best] & (odds < 0), odds)
        scores = self._combine(distances, odds)
        return scores / (threshold(self.known, false_alarms) + ROUNDING)

    def _combine(self, distances: Tensor, odds: Tensor) -> Tensor:
        """Neither term is negative, so a head that is sure of a far-off input cannot hide it."""
        far, unsure = (
            F.softplus((values - self.centre[column]) / self.spread[column])
            for column, values in ((DISTANCE, distances), (ODDS, odds))
        )
        return far if self.weight is None else self.weight * far + unsure
