"""VCL with a coreset, and the coreset alone."""

from functools import partial
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from perdure.core.net import Net
from perdure.core.regrouping import Regrouping
from perdure.core.stage import Do, Stage
from perdure.core.state import assign
from perdure.core.streams import stream
from perdure.core.task import Task
from perdure.errors import PerdureError
from perdure.methods.bayesian.variational import BayesSpec, Variational, bayesian
from perdure.ops.centres import k_centres
from perdure.settings.recipe import Recipe
from perdure.settings.spec import General, Section


class CoresetSpec(Section):
    section = "coreset"
    per_class: int = Field(
        default=20, ge=1, description="Examples that are kept of each class of a batch, up to half of them."
    )
    pick: Literal["random", "k-centre"] = Field(
        default="random", description="k-centre takes each time the example that is farthest from those taken."
    )
    epochs: int | None = Field(default=None, ge=1, description="Passes over the coreset; unset, train.epochs.")


class VclCoreset(Variational):
    """vcl with a few examples set aside, on which a copy of the posterior is trained before it predicts.

    Nguyen, Li, Bui and Turner, 2018. The posterior that is passed on never sees them. With the task id given, each task
    has its own copy. The examples are kept as features, and are picked class by class, not from the task as a whole.
    """

    sections: ClassVar[tuple[type[Section], ...]] = (*Variational.sections, CoresetSpec)
    keeps_inputs = True
    features: Tensor
    labels: Tensor

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.register_buffer("features", torch.empty(0))
        self.register_buffer("labels", torch.empty(0, dtype=torch.long))

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        super().check(recipe)
        if recipe[BayesSpec].replay:
            raise PerdureError("A coreset takes the place of bayes.replay. For generated examples, use vgr or vcl-vgr.")

    def grow(self, net: Net, task: Task) -> None:
        bayesian(net).copies.clear()
        super().grow(net, task)

    def regroup(self, net: Net, regrouping: Regrouping) -> None:
        stay, self.labels = regrouping.labels(self.labels)
        self.features = self.features[stay]
        super().regroup(net, regrouping)

    def plan(self, net: Net, task: Task) -> list[Stage]:
        features, labels = net.all_features(task.train), task.train.labels
        with stream(self.recipe[General].seed, task.index, "coreset"):
            picked = self.pick(features, labels)
        kept = torch.cat([self.features.cpu(), features[picked]]), torch.cat([self.labels.cpu(), labels[picked]])
        return [
            *self.scaling(task, features),
            *self.rest(task, features[~picked], labels[~picked]),
            *self.copying(task, *kept),
            Do("keep the coreset", "consolidate", partial(self._keep, *kept)),
        ]

    def rest(self, task: Task, features: Tensor, labels: Tensor) -> list[Stage]:
        """Learn the other examples. The result is the prior of every copy."""
        keep = Do("keep the posterior", "refine", lambda net, _: self.prior.put(bayesian(net).weights()))
        return [*self.learning(task, features, labels), keep]

    def pick(self, features: Tensor, labels: Tensor) -> Tensor:
        """True for the examples that move to the coreset."""
        spec, picked = self.recipe[CoresetSpec], torch.zeros(len(labels), dtype=torch.bool)
        for label in labels.unique():
            rows = (labels == label).nonzero()[:, 0]
            count = min(spec.per_class, (len(rows) + 1) // 2)
            order = k_centres(features[rows], count) if spec.pick == "k-centre" else torch.randperm(len(rows))
            picked[rows[order[:count]]] = True
        return picked

    def copying(self, task: Task, features: Tensor, labels: Tensor) -> list[Stage]:
        """For each output head, train a copy on that head's coreset."""
        owners = torch.zeros_like(labels) if task.heads is None else task.heads.cpu()[labels]
        stages: list[Stage] = []
        for owner in owners.unique().tolist():
            own, name, epochs = owners == owner, f"coreset {owner + 1}", self.recipe[CoresetSpec].epochs
            stages.append(self.objective(name, "refine", features[own], labels[own], epochs=epochs))
            stages.append(Do(f"set aside {name}", "refine", partial(self._set_aside, owner)))
        return stages

    def _set_aside(self, owner: int, net: Net, task: Task) -> None:
        head = bayesian(net)
        head.copies.put(head.weights(f"{owner}."))
        if len(self.prior):
            assign(head, self.prior.tensors())
        else:
            head.reset()

    def _keep(self, features: Tensor, labels: Tensor, net: Net, task: Task) -> None:
        self.prior.clear()
        self.features, self.labels = features.to(net.device), labels.to(net.device)


class CoresetOnly(VclCoreset):
    """The control for vcl-coreset: a fresh network learns the same stored examples, and nothing else.

    Its prior is N(0, 1). If it does as well, the posterior that vcl-coreset passes on adds nothing.
    """

    defaults: ClassVar[dict[str, Any]] = Variational.defaults | {"bayes.prior": "initial"}

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        super().check(recipe)
        if recipe[BayesSpec].prior != "initial":
            raise PerdureError("coreset-only has no posterior to pass on. For bayes.prior=previous, use vcl-coreset.")

    def rest(self, task: Task, features: Tensor, labels: Tensor) -> list[Stage]:
        return []
