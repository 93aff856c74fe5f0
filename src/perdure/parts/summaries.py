"""What a class's images look like to a ViT's last block, in so few numbers that its mean can follow that block."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from perdure.core.task import Examples
from perdure.nets.vision import Vit
from perdure.ops.centres import k_means

CLUSTERS = 32
MOST_IMAGES = 64
"""Of a class in one batch. They stand for the rest."""
ROUNDS = 5
DEVIATIONS = 8


class _Summary(NamedTuple):
    images: Tensor
    """How many."""
    prefix: Tensor
    """(prefix, width): the mean class token and registers."""
    centres: Tensor
    """(clusters, width): means of standardised patch tokens."""
    masses: Tensor
    """(clusters, patches): the share of the images in which the patch at a place belongs to a cluster."""
    deviations: Tensor
    """(deviations, ...): Gaussian draws that vary as the images do after the block's attention."""


class Summaries(nn.Module):
    """Each class's patch tokens as a few clusters. The block reads them as one image whose patches have weights.

    The layers after the attention are far from linear: a norm gives a mean of images more length than it gives any of
    them. So they read that image many times, moved to either side by each deviation, and the results are averaged.
    That is not the class's mean feature, but it moves as the mean does when the block changes.
    """

    counts: Tensor
    prefixes: Tensor
    centres: Tensor
    masses: Tensor
    deviations: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("counts", "prefixes", "centres", "masses", "deviations"):
            self.register_buffer(name, torch.empty(0))

    def __len__(self) -> int:
        return len(self.counts)

    @torch.no_grad()
    def features(self, vit: Vit) -> Tensor:
        """(classes, width)"""
        if not len(self):
            return torch.empty(0, vit.width, device=vit.focus.device)
        columns, found = (self.prefixes, self.centres, self.masses, self.deviations), []
        for *image, deviations in zip(*(each.split(256) for each in columns), strict=True):
            middle = vit.attended_clusters(*(x.float() for x in image))[:, None]
            around = torch.cat([middle + deviations, middle - deviations], 1)
            found.append(vit(around.flatten(0, 1)).unflatten(0, around.shape[:2]).mean(1))
        return torch.cat(found)

    @torch.no_grad()
    def add(self, vit: Vit, examples: Examples, classes: int) -> None:
        """The examples' inputs are the tokens that enter the last block."""
        summaries = {place: self._of(place) for place in range(len(self))}
        for label in examples.labels.unique().tolist():
            rows, old = (examples.labels == label).nonzero()[:, 0], summaries.get(label)
            tokens = examples.inputs[rows[torch.randperm(len(rows))[:MOST_IMAGES].sort().values]]
            fresh = _of_images(vit, tokens.to(vit.focus.device).float(), len(rows))
            summaries[label] = fresh if old is None else _joined(vit, [old, fresh])
        self._keep(summaries, classes)

    @torch.no_grad()
    def pool(self, vit: Vit, parts: Sequence[tuple[Summaries, Tensor]], classes: int) -> None:
        """Become the summaries of several, each with its classes' places. A negative place leaves a class out."""
        members: dict[int, list[_Summary]] = {}
        for part, places in parts:
            for own, place in enumerate(places.tolist()):
                members.setdefault(place, []).append(part._of(own))
        self._keep({place: _joined(vit, each) for place, each in members.items() if place >= 0}, classes)

    def _of(self, place: int) -> _Summary:
        return _Summary(*(column[place] for column in self.buffers()))

    def _keep(self, summaries: dict[int, _Summary], classes: int) -> None:
        if summaries:
            blank = _Summary(*map(torch.zeros_like, next(iter(summaries.values()))))
            columns = zip(*(summaries.get(place, blank) for place in range(classes)), strict=True)
            self.counts, self.prefixes, self.centres, self.masses, self.deviations = map(torch.stack, columns)


def _of_images(vit: Vit, tokens: Tensor, count: int) -> _Summary:
    prefix, patches = tokens.tensor_split([len(vit.prefix)], dim=1)
    # Each patch is a cluster of its own, at one place.
    masses = torch.eye(patches.shape[1], device=tokens.device).repeat(len(tokens), 1) / len(tokens)
    clustered = _clustered(vit, vit.standardised(patches).flatten(0, 1), masses)
    attended, mixing = vit.attended(tokens), torch.randn(DEVIATIONS, len(tokens), device=tokens.device)
    deviations = torch.tensordot(mixing / len(tokens) ** 0.5, attended - attended.mean(0), dims=1)
    return _Summary(tokens.new_tensor(count), prefix.mean(0), *clustered, deviations)


def _joined(vit: Vit, summaries: Sequence[_Summary]) -> _Summary:
    if len(summaries) == 1:
        return summaries[0]
    counts, prefixes, centres, masses, deviations = map(torch.stack, zip(*summaries, strict=True))
    shares = (counts / counts.sum().clamp(min=1))[:, None, None]
    clustered = _clustered(vit, centres.float().flatten(0, 1), (shares * masses).flatten(0, 1))
    # Each gives its share of the draws. A sum would be too wide where two summaries have a common ancestor.
    draws = torch.arange(DEVIATIONS, device=counts.device)
    givers = torch.searchsorted(shares.flatten().cumsum(0)[:-1], (draws + 0.5) / DEVIATIONS)
    return _Summary(counts.sum(), (shares * prefixes).sum(0), *clustered, deviations[givers, draws])


def _clustered(vit: Vit, points: Tensor, masses: Tensor) -> tuple[Tensor, Tensor]:
    """Centres and masses in half precision. The points that the block favours count for more."""
    weights = (masses @ vit.priors()[0].exp()).clamp(min=1e-12)
    owners = k_means(points, points[torch.multinomial(weights, min(CLUSTERS, len(points)))], ROUNDS, weights)

    def summed(rows: Tensor) -> Tensor:
        return rows.new_zeros(CLUSTERS, rows.shape[1]).index_add_(0, owners, rows)

    centres = summed(weights[:, None] * points) / summed(weights[:, None]).clamp(min=1e-12)
    return centres.half(), summed(masses).half()
