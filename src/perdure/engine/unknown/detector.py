"""The test itself."""

from torch import Tensor
from torch.nn import functional as F

from perdure.core.net import ENOUGH_EXAMPLES, Net
from perdure.core.state import Shelf
from perdure.engine.unknown.record import DISTANCE, ODDS, class_moments, lead, partly_met, recall
from perdure.ops.novelty import Distances, distance_weight, odds_against, polar, threshold

FEWEST = 5
"""Known examples for any threshold."""
LEAST_SPREADS = (0.0, 0.05, 1.0)
"""For the record's columns, so that examples which are all alike do not make a trifle count."""
ROUNDING = 1e-3


class Detector:
    """Scores inputs by their distance from the classes and the head's doubt, each beside that of known examples."""

    def __init__(self, net: Net, stored: Shelf) -> None:
        self.width, self.distances = net.backbone.width, Distances(class_moments(net, stored))
        self.sharpness = float(stored["lead"] / lead(net, stored["anchors"])) if "anchors" in stored else 1.0
        known = stored["known"].to(net.device)
        self.unmet = self.distances.counts == 0
        self.unmet[partly_met(stored)] = True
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
        stored = recall(net)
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
