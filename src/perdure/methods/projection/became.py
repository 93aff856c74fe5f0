"""BECAME: Bayesian continual learning with adaptive model merging."""

import math
from dataclasses import replace
from functools import partial
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from perdure import progress
from perdure.core.method import Method, Wrapper
from perdure.core.net import Net
from perdure.core.regrouping import Regrouping
from perdure.core.stage import Do, Fit, Stage
from perdure.core.state import Shelf, floats
from perdure.core.task import Task
from perdure.methods.finetune import Finetune
from perdure.ops.merging import Weights, curvature, fitted, weighted_share
from perdure.parts.fisher import Estimator, fisher_by_name
from perdure.parts.line import merge
from perdure.parts.projection import keeping_old_heads
from perdure.settings.recipe import Recipe
from perdure.settings.spec import FIXED, Section

COFIMA_CAP = 1e-4


class BecameSpec(Section):
    section = "became"
    rule: Literal["closed-form", "1/t", "coma", "cofima"] = Field(
        default="closed-form",
        description="How far to go towards the plastic model. closed-form: the least summed loss. coma: a fixed share. "
        "cofima: that share, tilted for each weight by this task's Fisher value against the last one's.",
        json_schema_extra=FIXED,
    )
    share: float = Field(default=0.4, ge=0, le=1, description="The share of coma and cofima.")
    plastic_epochs: int | None = Field(default=None, ge=1, description="The plastic stage's epochs; unset, the host's.")
    plastic_rate: float = Field(default=1.0, gt=0, description="Its learning rates, as a multiple of the host's.")
    count_head: bool = Field(default=True, description="Count the head in the closed form.")
    fisher: Estimator = Field(
        default="batch-predicted",
        description="The estimator, as in fisher.estimator. cofima always takes batch-empirical.",
        json_schema_extra=FIXED,
    )
    fisher_batch: int = Field(
        default=64, ge=1, description="The batch that a batch estimator's scale depends on.", json_schema_extra=FIXED
    )
    fisher_dropout: bool = Field(default=True, description="Leave dropout on for it.", json_schema_extra=FIXED)
    fisher_examples: int | None = Field(default=None, ge=1, description="A random sample of so many; unset, all.")


class Became(Wrapper):
    """Train on without the host's protection, then go back part of the way, to where the summed loss is least.

    Li and others, 2025. With D the step from the stable model to the plastic one, the share is a / (a + b), where a is
    the sum of F D^2 under the new task's Fisher values and b the same under the old tasks' sum. After finetune, which
    protects nothing, there is one stage, and the stable model is the previous one with the new rows of the head.
    Running statistics are merged too. Where a + b is zero or not finite, the share is 1/t.
    """

    sections, hosts = (BecameSpec,), Finetune

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.spec = recipe[BecameSpec]
        self.stable, self.precision = Shelf(), Shelf()

    def edit(self, plan: list[Stage], host: Method, net: Net, task: Task) -> list[Stage]:
        early = [stage for stage in plan if stage.phase in ("prepare", "learn")]
        late, remember = plan[len(early) :], Do("precision", "refine", self._remember)
        if not task.index:
            return [*early, remember, *late]
        learning = [stage for stage in early if isinstance(stage, Fit)][-1]
        if type(host) is Finetune:
            early = [
                Do("keep the stable model", "prepare", partial(self._keep, task.known)),
                self._plastic(learning, net, task),
            ]
        else:
            plastic = replace(self._plastic(learning, net, task), name="plastic", phase="refine")
            early += [Do("keep the stable model", "refine", partial(self._keep, None)), plastic]
        # TRGP's matrices are new in every task, and empty between two.
        forget = Do("fit the precision", "prepare", lambda net, _: self._add({}, net))
        return [forget, *early, Do("merge", "refine", partial(self._merge, host)), remember, *late]

    def regroup(self, net: Net, regrouping: Regrouping) -> None:
        net.regroup_copy(self.precision, regrouping.plain)

    def _plastic(self, stage: Fit, net: Net, task: Task) -> Fit:
        factor, (rate, head_rate) = self.spec.plastic_rate, stage.train.rates(net.backbone.pretrained)
        rates = {"lr": rate, "head_lr": head_rate, "norm_lr": stage.train.norm_lr}
        changes = {key: factor * value for key, value in rates.items() if value}
        train = stage.train.model_copy(update=changes | {"epochs": self.spec.plastic_epochs or stage.train.epochs})
        parts = stage.lasting or keeping_old_heads(task, train)
        return Fit(stage.name, stage.phase, train, parts, stage.examples, keep_best=False)

    def _keep(self, classes: int | None, net: Net, task: Task) -> None:
        """Of the head, only so many rows."""
        self.stable.put({name: x[:classes] if name.startswith("head.") else x for name, x in floats(net).items()})

    def _merge(self, host: Method, net: Net, task: Task) -> None:
        share = self._share(net, task)
        if share is None:
            progress.note("The Fisher information is zero or not finite, so this merge takes the share 1/t.")
        rule = "1/t" if share is None else self.spec.rule
        merge(host, net, task, self.stable.tensors(), 1 / (task.index + 1) if share is None else share, rule)
        self.stable.clear()

    def _share(self, net: Net, task: Task) -> float | Weights | None:
        spec, before = self.spec, self.precision.tensors()
        if spec.rule in ("1/t", "coma"):
            return spec.share if spec.rule == "coma" else 1 / (task.index + 1)
        if not (now := self._fisher(net, task)):
            return None
        if spec.rule == "cofima":
            self.precision.put(now)
            return {
                name: weighted_share(fitted(before, name, x), now.get(name, torch.zeros_like(x)), spec.share)
                for name, x in floats(net).items()
            }
        counted = {name: x for name, x in floats(net).items() if spec.count_head or not name.startswith("head.")}
        new, old = (curvature(each, self.stable.tensors(), counted) for each in (now, before))
        return new / (new + old) if 0 < new + old < math.inf else None

    def _remember(self, net: Net, task: Task) -> None:
        """cofima remembers the last task's values from before its merge, and the closed form the sum of those after."""
        if self.spec.rule == "closed-form" or (self.spec.rule == "cofima" and not task.index):
            self._add(self._fisher(net, task), net)

    def _add(self, values: Weights, net: Net) -> None:
        old = self.precision.tensors()
        if old or values:
            self.precision.put({name: fitted(old, name, x) + values.get(name, 0) for name, x in net.named_parameters()})

    def _fisher(self, net: Net, task: Task) -> dict[str, Tensor]:
        spec, sample = self.spec, task.train.sample(self.spec.fisher_examples)
        estimator = "batch-empirical" if spec.rule == "cofima" else spec.fisher
        found = fisher_by_name(net, sample, estimator, spec.fisher_batch, task.heads, spec.fisher_dropout)
        return {name: x.clamp(max=COFIMA_CAP) for name, x in found.items()} if spec.rule == "cofima" else found
