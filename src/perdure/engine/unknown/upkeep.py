"""Keeps the record true through every step, merge and edit, whatever the method."""

from collections.abc import Sequence

import torch
from torch import Tensor

from perdure.core.net import BLOCK, ENOUGH_CLASSES, ENOUGH_EXAMPLES, Net
from perdure.core.regrouping import Regrouping
from perdure.core.state import Shelf, pack
from perdure.core.task import Examples
from perdure.engine.unknown.record import DISTANCE, LABEL, ODDS, class_moments, lead, partly_met, recall, remember
from perdure.engine.unknown.sample import Sample
from perdure.ops import moments
from perdure.ops.novelty import Distances, odds_against, polar
from perdure.ops.pooling import pooled, regrouped

PLENTY = 100
"""Known examples for a threshold that needs no help from earlier updates."""
ANCHORS = 32


@torch.no_grad()
def renew(net: Net, sample: Sample, held_out: Examples, frozen: bool, given: Tensor | None = None) -> None:
    """Take in a batch that the calibrated net has learned, and measure the held-out examples, which are known ones.

    `given` are those of them that set the threshold alone, if they are enough.
    """
    if net.backbone.batch_statistics:
        return
    stored, train, held = recall(net), sample.encoded(net), net.encoded(held_out)
    gathered = class_moments(net, stored)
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
    remember(stored, gathered)
    stored.put({"known": known[known[:, DISTANCE].isfinite()]})
    if frozen and gathered.counts.all() and len(some := train if len(train) or "anchors" in stored else held):
        # The method may solve its head again before it is served, at another scale. These will show by how much.
        # Classes with no examples come from a checkpoint, whose head keeps its scale.
        features = net.all_features(some)
        anchors = torch.stack([features[some.labels == label].mean(0) for label in some.labels.unique()[:ANCHORS]])
        stored.put({"anchors": anchors, "lead": lead(net, anchors)})
    net.familiar = pack(stored).to(net.device)


def pool(net: Net, parts: Sequence[tuple[Net, Tensor, int]]) -> None:
    """Give a net what those that it was joined from know. Each has its classes' places and a sign, as in `pooled`."""
    stored, shelves = recall(net), [(recall(own), own, places, sign) for own, places, sign in parts]
    gathered = pooled(
        [(class_moments(own, x), places, sign) for x, own, places, sign in shelves], len(net.classes), "pooled"
    )
    remember(stored, gathered)
    for shelf, _, places, _ in shelves:
        shelf["known"][:, LABEL] = places[shelf["known"][:, LABEL].long()]
    stored.put({"known": torch.cat([shelf["known"] for shelf, _, _, sign in shelves if sign > 0])})
    stored.put({"partial": torch.cat([places[partly_met(shelf)] for shelf, _, places, _ in shelves]).unique()})
    if "anchors" in stored:
        stored.put({"lead": lead(net, stored["anchors"])})
    net.familiar = pack(stored).to(net.device)


def carry(net: Net, before: Tensor, after: Tensor) -> None:
    """Follow the first classes' mean features to where a change of the backbone has taken them."""
    if len(before) and "means" in (stored := recall(net)):
        stored["means"][: len(before)] += (polar(after, net.backbone.width) - polar(before, net.backbone.width)).cpu()
        net.familiar = pack(stored).to(net.device)


def regroup(net: Net, regrouping: Regrouping) -> None:
    """For a net that still has its old classes. The anchors go, since one may be a dropped class's mean."""
    if not len(net.familiar):
        return
    before, stored = recall(net), Shelf()
    remember(stored, regrouped(class_moments(net, before), regrouping.places, "pooled"))
    stay, labels = regrouping.labels(before["known"][:, LABEL].long())
    stored.put({"known": before["known"][stay], "stale": regrouping.reduced(before["stale"].long(), "amax").bool()})
    stored["known"][:, LABEL] = labels
    # The mean of a class that has taken in one with no examples stands for only a part of it.
    unmet = regrouping.labels(torch.cat([partly_met(before), (before["counts"] == 0).nonzero()[:, 0]]))[1].unique()
    stored.put({"partial": unmet[stored["counts"].cpu()[unmet] > 0]})
    if regrouping.merged:
        stored["known"][:, ODDS] = torch.nan  # they were another head's
    net.familiar = pack(stored).to(net.device)


def _plenty(net: Net, known: Tensor) -> bool:
    return len(known) >= PLENTY and len(known[:, LABEL].unique()) >= min(ENOUGH_CLASSES, len(net.classes))


def _measure(net: Net, distances: Distances, examples: Examples, members: bool) -> Tensor:
    """A row for each example, with no odds yet. The only member of a class has no distance."""
    known = torch.full((len(examples), 3), torch.nan)
    known[:, LABEL] = examples.labels
    for rows, (features, labels) in zip(known.split(BLOCK), net.encode(examples), strict=False):
        rows[:, DISTANCE] = distances(polar(features, net.backbone.width), labels if members else None)
    return known
