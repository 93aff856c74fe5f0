"""One variational objective with two switches, the prior and generative replay: VCL, VGR and their hybrid."""

from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from perdure.core.method import Method
from perdure.core.net import Head, Net
from perdure.core.part import Part, Step
from perdure.core.regrouping import Regrouping
from perdure.core.stage import Do, Fit, Phase, Stage
from perdure.core.state import Shelf
from perdure.core.task import Task
from perdure.errors import PerdureError
from perdure.nets.mean_field import BayesianMlp
from perdure.ops.merging import fitted
from perdure.ops.variational import Gaussians, divergence
from perdure.parts.features import Feed
from perdure.parts.generators import Generators, GeneratorSpec
from perdure.settings.recipe import Recipe
from perdure.settings.spec import FIXED, Numbers, Section, TrainSpec


class BayesSpec(Section):
    section = "bayes"
    prior: Literal["initial", "previous"] = Field(
        default="previous", description="N(0, 1) for every task, or the last task's posterior."
    )
    replay: bool = Field(
        default=False, description="Train on generated examples of the old classes too.", json_schema_extra=FIXED
    )
    hidden: Numbers[Annotated[int, Field(ge=0, le=10_000)]] = Field(
        default=(0,), description="The widths of the hidden layers; 0 for none.", json_schema_extra=FIXED
    )
    rescale: bool = Field(
        default=True,
        description="Scale the features, so that the first batch's mean square is 1.",
        json_schema_extra=FIXED,
    )
    balanced: bool = Field(default=True, description="Every class weighs the same in the loss, whatever its count.")
    log_variance: float = Field(default=-6.0, ge=-30, le=0, description="Where every log-variance starts.")
    warm_up: int = Field(default=0, ge=0, description="Epochs on the first task as an ordinary network, for the means.")
    restart: bool = Field(default=False, description="Start each task from fresh weights. The prior stays.")
    train_samples: int = Field(default=1, ge=1, le=100, description="Draws for each example in a step.")
    samples: int = Field(
        default=100, ge=1, le=1000, description="Draws that a prediction averages.", json_schema_extra=FIXED
    )


class Complexity(Part):
    """Adds KL(q || prior) / examples. A weight that the shelf lacks has the prior N(0, 1)."""

    def __init__(self, prior: Shelf, examples: int) -> None:
        super().__init__()
        self.prior, self.examples = prior, examples
        self._layers: list[Gaussians] = []

    def loss(self, step: Step, loss: Tensor) -> Tensor:
        head = bayesian(step.net)
        weights = head.weights()
        if not self._layers:
            known = self.prior.tensors()
            self._layers = head.gaussians({name: fitted(known, name, x) for name, x in weights.items()})
        return loss + sum(map(divergence, head.gaussians(weights), self._layers, strict=True)) / self.examples


class Ordinary(Part):
    def batch(self, step: Step) -> None:
        step.around.append(bayesian(step.net).ordinary())


class Variational(Method):
    """Minimises [N_t NLL(D_t) + sum of N_k NLL(G_k) + KL(q || prior)] / (N_t + sum of N_k), for a Bayesian head.

    D_t is the task, and G_k is drawn from the generators of an old class that had N_k examples.
    """

    frozen = True
    sections: ClassVar[tuple[type[Section], ...]] = (TrainSpec, BayesSpec, GeneratorSpec)
    defaults: ClassVar[dict[str, Any]] = {
        "train.epochs": 20,
        "train.batch_size": 64,
        "train.lr": 0.01,
        "train.optimiser": "adam",
    }

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.spec, self.prior, self.generators = recipe[BayesSpec], Shelf(), Generators(recipe[GeneratorSpec])

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        train = recipe[TrainSpec]
        if train.augment != "none":
            raise PerdureError("This recipe trains on features that are taken once, so train.augment must be none.")
        if train.weight_decay:
            raise PerdureError("The prior is this recipe's regulariser, so train.weight_decay must be 0.")

    def head(self, width: int) -> Head:
        spec = self.spec
        return BayesianMlp(width, [units for units in spec.hidden if units], spec.samples, spec.log_variance)

    def grow(self, net: Net, task: Task) -> None:
        head = bayesian(net)
        if task.index and self.spec.prior == "previous":
            self.prior.put(head.weights())
        super().grow(net, task)
        head.owners = torch.zeros_like(head.owners) if task.heads is None else task.heads.clone()
        if self.spec.restart:
            head.reset()

    def regroup(self, net: Net, regrouping: Regrouping) -> None:
        self.generators.regroup(regrouping)
        super().regroup(net, regrouping)

    def plan(self, net: Net, task: Task) -> list[Stage]:
        features = net.all_features(task.train)
        return [*self.scaling(task, features), *self.learning(task, features, task.train.labels)]

    def scaling(self, task: Task, features: Tensor) -> list[Stage]:
        def scale(net: Net, task: Task) -> None:
            bayesian(net).scale.fill_(float(features.double().square().mean() ** -0.5) if features.any() else 1.0)

        return [Do("scale", "prepare", scale)] if self.spec.rescale and not task.index else []

    def learning(self, task: Task, features: Tensor, labels: Tensor) -> list[Stage]:
        """The stages that take the posterior from the last task to this one."""
        stages: list[Stage] = []
        if self.spec.warm_up and not task.index:
            train = self.recipe[TrainSpec].model_copy(update={"epochs": self.spec.warm_up})
            stages.append(Feed(lambda: features, labels).stage("warm up", "prepare", train, Ordinary()))
        stages.append(self.objective("train", "learn", features, labels, self.generators.counts()))
        return [*stages, Do("pass on", "consolidate", partial(self._pass_on, features, labels))]

    def objective(
        self,
        name: str,
        phase: Phase,
        features: Tensor,
        labels: Tensor,
        replayed: Tensor | None = None,
        epochs: int | None = None,
    ) -> Fit:
        """`replayed` is N_k for each old class. Where fewer are drawn, each counts for more."""
        old = torch.zeros(0, dtype=torch.long) if replayed is None else replayed
        drawn = old.clamp(max=self.generators.spec.draws)
        classes = torch.cat([labels, torch.arange(len(old)).repeat_interleave(drawn)])
        weights = torch.cat([torch.ones(len(labels)), (old / drawn).repeat_interleave(drawn)])
        feed = Feed(
            lambda: torch.cat([features, self.generators.draw(drawn).cpu()]) if old.any() else features,
            classes,
            weights / classes.bincount(weights)[classes] if self.spec.balanced else weights,
            self.spec.train_samples,
        )
        train = self.recipe[TrainSpec]
        train = train.model_copy(update={"epochs": epochs or train.epochs})
        return feed.stage(name, phase, train, Complexity(self.prior, len(labels) + int(old.sum())))

    def _pass_on(self, features: Tensor, labels: Tensor, net: Net, task: Task) -> None:
        self.prior.clear()
        if self.spec.replay:
            self.generators.fit(features, labels, task.index, net.classes)


def bayesian(net: Net) -> BayesianMlp:
    assert isinstance(net.head, BayesianMlp)
    return net.head


class Vcl(Variational):
    """Variational continual learning: each task's posterior is the next one's prior.

    Nguyen, Li, Bui and Turner, 2018. The loss is NLL + KL(q || the last q) / N, for a mean-field network on a frozen
    backbone's features. As in the authors' later code, pre-activations are sampled instead of weights. It stores no
    example. With one head for all tasks it keeps little but the last, since nothing tells old classes from new ones.
    """


class Vgr(Variational):
    """Variational generative replay: the prior stays N(0, 1), and generated examples stand in for the old ones.

    Farquhar and Gal, 2019, with the objective derived here from the evidence lower bound over all tasks. The network
    is mean-field, on a frozen backbone's features. Each class has a generator of those features, by default a Gaussian
    where the source has a GAN. They are drawn afresh for each epoch. It stores no example.
    """

    defaults: ClassVar[dict[str, Any]] = Variational.defaults | {"bayes.prior": "initial", "bayes.replay": True}


class Hybrid(Variational):
    """vgr's replay with vcl's prior.

    Farquhar and Gal, 2019. It counts the old data twice, once in the prior and once in the replay.
    """

    defaults: ClassVar[dict[str, Any]] = Variational.defaults | {"bayes.replay": True}
