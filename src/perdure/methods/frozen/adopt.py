"""New classes for a classifier whose training data is gone."""

from collections.abc import Sequence
from itertools import product

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from perdure.core.net import ENOUGH_CLASSES, ENOUGH_EXAMPLES, Head, Net
from perdure.core.task import Examples, Task
from perdure.errors import PerdureError
from perdure.methods.frozen.closed_form import ClosedForm
from perdure.methods.frozen.estimators import Estimator
from perdure.nets.extended import CAUTION, Extended
from perdure.ops import solvers
from perdure.ops.moments import Moments
from perdure.settings.recipe import Recipe
from perdure.settings.spec import Section

CAUTIONS = [step / 4 for step in range(-4, 25)]
SHARPNESSES = [2 ** (step / 2) for step in range(-4, 5)]
LEAST_WON = 0.5
"""The share of their held-out examples that the later classes win, if nothing shows what that costs the old ones."""
FEWEST_FOR_A_MEAN = 10
"""With fewer examples, an adopted class's direction still comes from its row."""


class AdoptSpec(Section):
    section = "adopt"
    shrinkage: float = Field(default=0.5, gt=0, description="Added to the covariance, relative to its mean variance.")
    favour: float = Field(
        default=0.0, ge=-100, le=100, description="Added to the new classes' logits; below 0, the old ones keep more."
    )


class Directions(Estimator):
    name, kind = "adopted", "pooled"

    @property
    def shrinkage(self) -> float:
        return self.recipe[AdoptSpec].shrinkage

    def head(self, width: int) -> Head:
        return Extended(width)

    def solve(self, head: Extended, moments: Moments, shrinkage: float) -> dict[str, Tensor]:
        """Directions of length one where the classes' shared covariance is white, from a centre among the classes."""
        counts, met = moments.counts, moments.counts > 0
        # The origin stands in for the classes that have no examples. Without it, a lone class would be the centre.
        centre = moments.means[met].sum(0) / (met.sum() + 1)
        towards = (moments.means - centre) * met[:, None]
        # A merged class's mean need not stand for each of its rows.
        merged = (head.sources < len(head.owners) + len(head.later)).sum(1) > 1
        guessed = ((counts < FEWEST_FOR_A_MEAN) | merged)[head.owners]
        guards = towards[head.owners].where(~guessed[:, None], head.adopted.weight - head.shared)
        whitener = solvers.whitener(moments, shrinkage) * (counts.sum() - met.sum()).clamp(min=1).sqrt()
        solution = {"guessed": guessed.float()}
        for name, directions in {"guards": guards, "reach": towards[head.later]}.items():
            weight = F.normalize(directions @ whitener.T) @ whitener
            solution |= {f"{name}.weight": weight, f"{name}.bias": -weight @ centre}
        return solution


class Adopt(ClosedForm):
    """Keeps a deployed classifier as it is, and adds classes beside its own. `learn --from` chooses it.

    The checkpoint's head alone ranks its classes. Whether an input belongs to a later class is settled by how far it
    reaches along each class's direction: that of the class's mean, or, with no examples, that of its row in the head.
    Held-out examples of the old classes set how cautious that is. With no checkpoint, every class is a later one.
    """

    sections = (AdoptSpec,)
    defaults = {"precision": "float32"}  # noqa: RUF012
    kinds = (Directions,)
    measured: Tensor
    """Examples of the adopted classes have set the caution."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.register_buffer("measured", torch.tensor(False))

    def take_over(self, net: Net, names: Sequence[str], weight: Tensor, bias: Tensor) -> None:
        """Give a net with no classes a checkpoint's head."""
        net.grow(names)
        _head(net).take_over(weight, bias)
        none = Examples(torch.empty(0, net.backbone.width), torch.empty(0, dtype=torch.long), encoded=True)
        self.gather(net, Task(0, (), none, none))

    @torch.no_grad()
    def solve(self, net: Net, task: Task) -> None:
        self._solve_as_chosen(net)
        head, labels = _head(net), task.held_out.labels.to(net.device)
        head.favour.fill_(self.recipe[AdoptSpec].favour)
        self.choices = []
        if not (len(head.owners) and len(head.later)):
            return
        features, is_new = net.all_features(task.held_out).to(net.device), torch.isin(labels, head.later)
        if is_new.any() and _stand_for_the_old(head, labels[~is_new]):
            _fit(head, features, labels)
            self.measured.fill_(True)
            how = f"from {int((~is_new).sum()):,} held-out examples of the checkpoint's classes"
        elif self.measured:
            how = "as before"
        else:
            head.caution.fill_(_usual_caution(head, features[is_new]))
            how = "without examples of the checkpoint's classes. A --holdout of a few of each would measure their loss"
        self.choices = [f"caution {float(head.caution):.3g}, {how}"]

    def keeps_temperature(self, net: Net) -> bool:
        """One that new classes alone have set would spoil the checkpoint's own confidences."""
        return len(_head(net).owners) > 0 and not self.measured

    def join(self, net: Net, parts: Sequence[tuple[ClosedForm, Net, Tensor, int]], held_out: Examples) -> None:
        head = _head(net)
        for theirs, places in [(_head(own), places.to(net.device)) for _, own, places, _ in parts]:
            if not (theirs.adopted.weight.equal(head.adopted.weight) and places[theirs.owners].equal(head.owners)):
                raise PerdureError("Adopted models merge only if their checkpoints have the same head and class names.")
            head.arrange(torch.cat([head.later, places[theirs.later]]))
        super().join(net, parts, held_out)


def _head(net: Net) -> Extended:
    head = net.head.get_submodule(f"options.{Directions.name}")
    assert isinstance(head, Extended)
    return head


def _stand_for_the_old(head: Extended, labels: Tensor) -> bool:
    """The caution acts on guessed directions, so where there are any, their classes must be among the examples."""
    old = ~torch.isin(head.owners, head.later)
    guessed = old & (head.guessed > 0)
    wanted = head.owners[guessed if guessed.any() else old].unique()
    labels = labels[torch.isin(labels, wanted)]
    return len(labels) >= ENOUGH_EXAMPLES and len(labels.unique()) >= min(ENOUGH_CLASSES, len(wanted))


def _usual_caution(head: Extended, features: Tensor) -> float:
    """Lowered if the later classes would win too few of their own examples."""
    reaches, least = head.reaches(features), LEAST_WON * len(features)
    fair = (x for x in CAUTIONS if 0 <= x <= CAUTION and (head.leads(reaches, x).amax(1) > 0).sum() >= least)
    return max(fair, default=0.0)


def _fit(head: Extended, features: Tensor, labels: Tensor) -> None:
    """The caution and the sharpness with the least log loss, with each side weighted by its number of classes."""
    reaches, logits = head.reaches(features), head.adopted(features)
    logits, is_own = logits - logits.amax(1, keepdim=True), labels[:, None] == head.later
    (is_new, column), others = is_own.max(1), logits.logsumexp(1)
    own_rows = logits.where(labels[:, None] == head.owners, -torch.inf).logsumexp(1)
    weights = torch.where(is_new, len(head.later) / is_new.sum(), len(head.owners) / (~is_new).sum())
    leads = {caution: head.leads(reaches, caution) for caution in CAUTIONS}

    def loss(pair: tuple[float, float]) -> float:
        later = pair[1] * leads[pair[0]]
        own = torch.logaddexp(own_rows, later.gather(1, column[:, None])[:, 0].where(is_new, -torch.inf))
        return float(weights @ (torch.logaddexp(others, later.logsumexp(1)) - own))

    caution, sharpness = min(product(CAUTIONS, SHARPNESSES), key=loss)
    head.caution.fill_(caution)
    head.sharpness.fill_(sharpness)
