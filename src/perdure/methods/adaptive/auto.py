"""The default recipe."""

import copy
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from perdure.core.net import Net
from perdure.core.regrouping import Regrouping
from perdure.core.stage import Do, Stage
from perdure.core.state import assign
from perdure.core.task import Examples, Task
from perdure.errors import PerdureError
from perdure.methods.adaptive.adapting import Adapting, AdaptSpec
from perdure.methods.adaptive.checks import EASY, RELUCTANT, WARY, clearly_above, figures, plain_corners
from perdure.methods.adaptive.reserve import Reserve
from perdure.methods.frozen.class_means import MeansEstimator
from perdure.methods.frozen.closed_form import ClosedForm
from perdure.methods.frozen.estimators import Estimator, Estimators, option
from perdure.methods.frozen.lda import LdaEstimator, LdaSpec
from perdure.methods.frozen.ridge import RidgeEstimator, RidgeSpec
from perdure.nets.vision import Vit
from perdure.ops import moments
from perdure.ops.calibration import calibrate
from perdure.ops.merging import between
from perdure.parts.summaries import Summaries
from perdure.settings.recipe import Recipe
from perdure.settings.spec import FIXED, General, ProbeSpec, Section

LARGEST_SHARE = 0.5
"""Of a later batch's training, however large the batch. Means cannot be carried much further."""
LEAST_TO_REFOCUS = 0.25
"""After a smaller share, most means would have to be carried too far for another focus to win."""
MILD_FOCUS = 0.5
"""It weighs the patches' mean, which helps even where the subject fills the frame, and leaves the attention alone."""
FALLBACK = 1 / 3
"""What is left of the share for a second try."""


class AutoSpec(Section):
    section = "auto"
    adapts: bool = Field(default=True, description="With false, the backbone stays frozen.", json_schema_extra=FIXED)


class _Trial(NamedTuple):
    """How the lda head does with the backbone as it stands."""

    means: Tensor
    """(classes, width), with the batch."""
    losses: Tensor
    """Of each held-out example."""


class Auto(Adapting):
    """Adapt the last block of a ViT as far as held-out examples allow, and serve the best closed-form head.

    An update chooses whether the last block favours the centre of an image, and trains that block towards the class
    means. It keeps a share of the change: the batch's share of all the examples so far. The old classes' statistics
    follow by way of a summary of each class's patches, so no old example is trained on. A change that clearly raises
    the held-out log loss is undone. It also keeps exact statistics for the pretrained block, and serves that one
    whenever it does better on examples that are hard enough to tell. Any other backbone, and so any backbone for
    texts, stays frozen.

    It keeps the statistics of ridge, lda and class-means, and serves the one, or the blend of two, with the
    least Brier score on held-out examples. fecam is left out, because it stores a matrix for every class.
    """

    sections = (AutoSpec, AdaptSpec, RidgeSpec, LdaSpec)
    kinds = (RidgeEstimator, LdaEstimator, MeansEstimator)

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.summaries = Summaries()
        self.reserve = self._no_reserve()

    @property
    def _lda(self) -> Estimator:
        return self.estimators[LdaEstimator.name]

    @property
    def confidential(self) -> bool:
        return len(self.summaries) > 0

    @staticmethod
    def carries(recipe: Recipe) -> bool:
        """Whether the backbone may move once there are old classes. Only a probe's inputs can show what that does."""
        return recipe[ProbeSpec].keep == "inputs"

    def moving(self, net: Net) -> list[str] | None:
        return (self.recipe[AutoSpec].adapts and net.backbone.last(1)) or []

    def moves(self, net: Net, index: int) -> bool:
        return bool(self.moving(net)) and (not index or self.carries(self.recipe))

    def plan(self, net: Net, task: Task) -> list[Stage]:
        solving = super().plan(net, task)
        if not self.moves(net, task.index):
            return solving
        summarises = self.carries(self.recipe) and len(self.summaries) == task.known
        summarising = [Do("summarise", "consolidate", self._summarise)] if summarises else []
        solving.insert(0, Do("reserve", "learn", self._update_reserve))
        if why := self._obstacle(net, task):
            stay = Do("stay", "prepare", lambda *_: self.choices.append(f"no adaptation, since {why}"))
            return [stay, *solving, *summarising]
        focus, merge = Do("focus", "prepare", self._focus), Do("merge", "learn", self._merge)
        compare = Do("compare", "refine", self._choose_block)
        return [focus, self.adaptation(net, task), merge, *solving, compare, *summarising]

    def grow(self, net: Net, task: Task) -> None:
        super().grow(net, task)
        self.choices = []
        if self.moving(net) and not task.index:
            if self.recipe[General].focus is None:
                _vit(net).focus.fill_(not plain_corners(_vit(net), task.train))
            self.reserve.take_block(net)

    def solve(self, net: Net, task: Task) -> None:
        adapted = self.choices
        super().solve(net, task)
        self.choices += adapted

    def absorb(self, net: Net, probe: Examples, spent: Examples) -> None:
        if not self.carries(self.recipe):
            self.reserve = self._no_reserve()
        if self.reserve and len(spent):
            self.reserve.learn(net, spent)
        super().absorb(net, probe, spent)

    def give_up_adapting(self) -> None:
        """Without the probe, nothing can judge another block than the one that is served."""
        self.summaries, self.reserve = Summaries(), self._no_reserve()

    def move(self, net: Net, weights: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Give the backbone these weights, and carry the statistics along. Returns the means before and after."""
        if not len(self.summaries):
            raise PerdureError(
                "The models differ in their last blocks, and one of them has no way to move its classes to another "
                "block, since its probe was pruned. To merge such models, create them with --set auto.adapts=false."
            )
        self._start_over(net)
        before, means = self.summaries.features(_vit(net)), self._lda.means
        assign(net.backbone, weights)
        self._carry(net, self.summaries.features(_vit(net)) - before)
        return means, self._lda.means

    def join(self, net: Net, parts: Sequence[tuple[ClosedForm, Net, Tensor, int]], held_out: Examples) -> None:
        self.choices = []
        own = [(cast(Auto, method).summaries, places) for method, _, places, sign in parts if sign > 0]
        self.summaries = Summaries()
        if all(len(summaries) for summaries, _ in own):
            self.summaries.pool(_vit(net), own, len(net.classes))
        if len(parts) > 1:
            self._pool_reserves(net, [(cast(Auto, part[0]), *part[1:]) for part in parts])
        super().join(net, parts, held_out)

    def regroup(self, net: Net, regrouping: Regrouping) -> None:
        if len(self.summaries):
            self.summaries.pool(_vit(net), [(self.summaries, regrouping.places)], len(regrouping.classes))
        if self.reserve:
            self.reserve.estimators.regroup(net, regrouping)
        super().regroup(net, regrouping)

    def _no_reserve(self) -> Reserve:
        return Reserve(Estimators(self.kinds, self.recipe)).to(self._lda.means.device)

    def _swap(self, net: Net) -> None:
        self.reserve.swap_blocks(net)
        self.estimators, self.reserve.estimators = self.reserve.estimators, self.estimators
        self.reserve.adapted.logical_not_()

    def _start_over(self, net: Net) -> None:
        """If the pretrained block is served, drop the adapted one, and let adaptation go on from what is served."""
        if self.reserve.adapted:
            self.reserve = Reserve(copy.deepcopy(self.estimators)).to(net.device)
            self.reserve.take_block(net)

    def _pool_reserves(self, net: Net, parts: Sequence[tuple[Auto, Net, Tensor, int]]) -> None:
        """The pretrained block's statistics add up exactly, unless the models began with different foci."""
        for method, own, _, _ in parts:
            method._start_over(own)
        reserves, self.reserve = [part[0].reserve for part in parts], self._no_reserve()
        if all(reserves) and len({float(each.block["focus"]) for each in reserves}) == 1:
            self.reserve.block.put(reserves[0].block.tensors())
            self.reserve.estimators.pool(net, [(part[0].reserve.estimators, *part[1:]) for part in parts])

    def _obstacle(self, net: Net, task: Task) -> str | None:
        if len(self.summaries) < task.known:
            return "the old classes' summaries were pruned with the probe"
        if task.known and not (task.held_out.labels < task.known).any():
            return "no old class has a held-out example"
        return "there is one class" if len(net.classes) < 2 else None

    def _focus(self, net: Net, task: Task) -> None:
        """Where the examples do not clearly say otherwise, the focus stays as it is."""
        vit = _vit(net)
        self.pending.put({"old means": self._lda.means})
        if self.reserve.adapted:
            self._swap(net)
        before = self.summaries.features(vit)
        kept = self._trial(net, task, before)
        if self.recipe[General].focus is None and self._share(task) >= LEAST_TO_REFOCUS:
            present = float(vit.focus)
            vit.focus.fill_(not present)
            other = self._trial(net, task, before)
            switches = clearly_above(kept.losses, other.losses, RELUCTANT)
            # The reserve is the way back to a frozen recipe, so it gives a focus no benefit of the doubt.
            if not task.index and switches:
                self.reserve.take_block(net)
            elif not task.index and present and other.losses.mean() < kept.losses.mean():
                vit.focus.fill_(MILD_FOCUS)
                self.reserve.take_block(net)
            if switches:
                self._carry(net, self.summaries.features(vit) - before)
                kept, other = other, kept
            else:
                vit.focus.fill_(present)
            words = "a focus on the centre" if vit.focus else "no focus on the centre"
            self.choices = [words + figures(kept.losses, other.losses, "without" if vit.focus else "with one")]
        self.pending.put({"means": kept.means, "losses": kept.losses, "features": self.summaries.features(vit)})
        self.pending.put({f"backbone.{name}": vit.state_dict()[name] for name in vit.last(1)})

    def _merge(self, net: Net, task: Task) -> None:
        vit, before, losses = _vit(net), self.pending["features"], self.pending["losses"].cpu()
        stable = {name: self.pending[f"backbone.{name}"] for name in vit.last(1)}
        plastic = {name: vit.state_dict()[name].clone() for name in stable}
        usual = min(self._share(task), LARGEST_SHARE) if task.known else 1.0
        for share in (usual, FALLBACK * usual):
            assign(vit, between(stable, plastic, share))
            found = self._trial(net, task, before).losses
            if not clearly_above(found, losses, WARY if task.known else RELUCTANT):
                self._carry(net, self.summaries.features(vit) - before)
                self.choices.append(f"{share:.0%} of the last block's training" + figures(found, losses, "without"))
                losses = found
                break
        else:
            assign(vit, stable)
            self.choices.append("none of the last block's training" + figures(losses, found, "with some"))
        self.carried = self.pending["old means"], self._lda.means
        self.pending.put({"losses": losses, "exact means": self.reserve.estimators[self._lda.name].means})

    def _choose_block(self, net: Net, task: Task) -> None:
        """Harms too small to show in one update add up, and then show beside the pretrained block's best head."""
        hard, means = self.pending["losses"].mean() > EASY, (self.pending["old means"], self.pending["exact means"])
        self.pending.clear()
        if not (self.reserve and hard and self.brier is not None):
            return
        adapted, head = self.brier, copy.deepcopy(net.head.state_dict())
        choices, gathered = self.choices, self._moments
        self._swap(net)
        self._moments = self.estimators.recall(net)
        super().solve(net, task)
        both = f"(held-out Brier score: {self.brier:.3f} as pretrained, and {adapted:.3f} adapted)"
        if self.brier < adapted:
            self.choices.append(f"the pretrained last block {both}")
            self.carried = means
        else:
            self._swap(net)
            assign(net.head, head)
            self.choices, self._moments = [*choices, f"the adapted last block {both}"], gathered

    def _update_reserve(self, net: Net, task: Task) -> None:
        if self.reserve:
            self.reserve.learn(net, task.train)

    def _share(self, task: Task) -> float:
        """The batch's, of all the examples so far."""
        return len(task.train) / max(len(task.train) + float(self._lda.counts.sum()), 1)

    def _trial(self, net: Net, task: Task, before: Tensor | None = None) -> _Trial:
        """`before` are the summaries' features that the stored means go with, if the block has changed since."""
        gathered = self._lda.recall(option(net, self._lda.name), net)
        if before is not None:
            gathered.means[: len(before)] += self.summaries.features(_vit(net)) - before
        for features, labels in net.encode(task.train):
            moments.add_(gathered, features, labels)
        head, labels = self.solution(net, self._lda.name, self._lda.in_use, gathered), task.held_out.labels
        if not len(labels):
            return _Trial(gathered.means, torch.empty(0))
        scores = F.linear(net.all_features(task.held_out), head["weight"].cpu(), head["bias"].cpu())
        logits = scores / calibrate(scores, labels).temperature
        return _Trial(gathered.means, F.cross_entropy(logits, labels, reduction="none"))

    def _carry(self, net: Net, shifts: Tensor) -> None:
        """Move each class's mean feature, and with it the means that the other heads keep. Scatter stays."""
        if len(shifts):
            counts, _, scatter = self._lda.recall(option(net, self._lda.name), net)
            means, covariance = self._lda.means, moments.symmetric(scatter[0]) / counts.sum().clamp(min=1)
            for name in self.estimators:
                each, both = self.estimators[name], torch.cat([means, means + shifts])
                before, after = each.mean_view(option(net, name), both, covariance).chunk(2)
                each.means = each.means + after - before

    def _summarise(self, net: Net, task: Task) -> None:
        self.summaries.add(_vit(net), task.train, len(net.classes))


def _vit(net: Net) -> Vit:
    assert isinstance(net.backbone, Vit)
    return net.backbone
