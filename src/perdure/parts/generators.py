"""Generators of features, which stand in for the old examples."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from perdure import progress
from perdure.core.regrouping import Regrouping
from perdure.core.state import Shelf
from perdure.errors import listing
from perdure.ops.centres import clusters
from perdure.parts.gan import fit_gan, forge
from perdure.settings.spec import Section

FEWEST_FOR_GAN, FEWEST_A_MODE = 100, 50
JITTER = 1e-4
"""Added to every variance, as a share of the features' mean square."""


class GeneratorSpec(Section):
    section = "generator"
    kind: Literal["gaussian", "gan"] = Field(
        default="gaussian",
        description=f"What is fitted to each class of a batch. With under {FEWEST_FOR_GAN} examples, a Gaussian.",
    )
    components: int | None = Field(
        default=64, ge=1, description="It models so many principal components of the class; unset, all."
    )
    modes: int = Field(
        default=1,
        ge=1,
        description=f"Cut a class into up to so many clusters, one for {FEWEST_A_MODE} examples, and fit one to each.",
    )
    pixels: bool = Field(
        default=False,
        description="Keep draws within the range of each feature, and add no noise for the components left out.",
    )
    steps: int = Field(default=1000, ge=1, description="Training steps of each GAN.")
    draws: int = Field(default=256, ge=1, description="Examples that are generated of a class for an epoch.")


class Generators(nn.Module):
    """A generator gives mean + z F + noise, where z is standard normal or what a GAN makes of that.

    None is ever retrained. A class that comes back gains another, and is drawn from each by its count of examples.
    """

    entries: Tensor
    """For each generator: its class, its task, and how many examples it stands for."""

    def __init__(self, spec: GeneratorSpec) -> None:
        super().__init__()
        self.spec, self.shelf, self.forgers = spec, Shelf(), Shelf()
        self.register_buffer("entries", torch.zeros(0, 3, dtype=torch.long))

    def counts(self) -> Tensor:
        """How many examples of each class they stand for, on the CPU."""
        labels, _, counts = self.entries.cpu().T
        return labels.bincount(counts).long()

    def fit(self, features: Tensor, labels: Tensor, task: int, names: list[str]) -> None:
        spec, few = self.spec, set()
        with progress.bar("Fitting generators", len(labels)) as advance:
            for label in labels.unique().tolist():
                points = features[labels == label].to(self.entries.device)
                modes = min(spec.modes, len(points) // FEWEST_A_MODE)
                for group in clusters(points, modes) if modes > 1 else [points]:
                    adversarial = spec.kind == "gan" and len(group) >= FEWEST_FOR_GAN
                    few |= {names[label]} if spec.kind == "gan" and not adversarial else set()
                    self._add(group, adversarial)
                    self.entries = torch.cat([self.entries, self.entries.new_tensor([[label, task, len(group)]])])
                advance(len(points))
        if few:
            progress.note(f"Too few examples for a GAN, so a Gaussian stands in: {listing(sorted(few))}.")

    def draw(self, counts: Tensor, mean_scales: Tensor | None = None) -> Tensor:
        """So many features of each class, in the order of the classes. `mean_scales` has a factor for each task."""
        (labels, tasks, sizes), forgers, drawn = self.entries.cpu().T, self._forgers(), []
        for label in counts.nonzero()[:, 0].tolist():
            own = (labels == label).nonzero()[:, 0]
            picks = own[sizes[own].float().multinomial(int(counts[label]), replacement=True)]
            for entry, count in torch.stack(picks.unique(return_counts=True), 1).tolist():
                scale = 1.0 if mean_scales is None else float(mean_scales[tasks[entry]])
                drawn.append(self._draw(entry, count, scale, forgers.get(entry)))
        return torch.cat(drawn)

    def regroup(self, regrouping: Regrouping) -> None:
        """A merged class is drawn from the generators of both."""
        stay, labels = regrouping.labels(self.entries[:, 0])
        self.entries = torch.cat([labels[:, None], self.entries[stay, 1:]], 1)
        numbers = {str(old): new for new, old in enumerate(stay.nonzero()[:, 0].tolist())}
        for shelf in (self.shelf, self.forgers):
            tensors = {tuple(key.split(".", 1)): tensor for key, tensor in shelf.tensors().items()}
            shelf.clear()
            shelf.put({f"{numbers[entry]}.{name}": x for (entry, name), x in tensors.items() if entry in numbers})

    def _add(self, points: Tensor, adversarial: bool) -> None:
        entry, mean, freedom = len(self.entries), points.mean(0), max(len(points) - 1, 1)
        whitened, factor = _components(points - mean, min(self.spec.components or freedom, freedom, len(mean)))
        whitened, factor = whitened * freedom**0.5, factor / freedom**0.5
        kept = {"mean": mean, "factor": factor}
        if self.spec.pixels:
            kept["range"] = torch.stack(points.aminmax(dim=0))
        else:
            unexplained = (points - mean).square().sum(0) / freedom - factor.square().sum(0)
            kept["noise"] = (unexplained.relu() + JITTER * points.square().mean()).sqrt()
        self.shelf.put({f"{entry}.{name}": tensor for name, tensor in kept.items()})
        if adversarial:
            self.forgers.put({f"{entry}.{name}": x for name, x in fit_gan(whitened, self.spec.steps).items()})

    def _forgers(self) -> dict[int, dict[str, Tensor]]:
        found: dict[int, dict[str, Tensor]] = {}
        for key, tensor in self.forgers.tensors().items():
            entry, _, name = key.partition(".")
            found.setdefault(int(entry), {})[name] = tensor
        return found

    def _draw(self, entry: int, count: int, scale: float, forger: dict[str, Tensor] | None) -> Tensor:
        factor = self.shelf[f"{entry}.factor"]
        z = torch.randn(count, len(factor), device=factor.device)
        points = F.linear(forge(forger, z) if forger else z, factor.T, scale * self.shelf[f"{entry}.mean"])
        if f"{entry}.range" in self.shelf:
            return points.clamp_(*self.shelf[f"{entry}.range"])
        return points.addcmul_(torch.randn_like(points), self.shelf[f"{entry}.noise"])


def _components(centred: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """U and S V' of a singular value decomposition, cut to the `count` largest values."""
    if 4 * count < min(centred.shape):
        left, values, right = torch.svd_lowrank(centred, count + 10)
        right = right.T
    else:
        left, values, right = torch.linalg.svd(centred, full_matrices=False)
    return left[:, :count], values[:count, None] * right[:count]
