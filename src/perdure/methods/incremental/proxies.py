"""What PODNet and AFC share: a head of proxies, how new ones start, and the balanced fine-tune."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from perdure import progress
from perdure.core.net import Head, Net
from perdure.core.part import Part, Step
from perdure.core.stage import Do, Fit, Stage
from perdure.core.task import Examples, Task
from perdure.methods.replay.exemplars import Exemplars
from perdure.nets.heads import Proxies
from perdure.nets.maps import taps
from perdure.ops.centres import converged_means
from perdure.parts.rows import KeepRows, absent
from perdure.settings.spec import FIXED, Section, TrainSpec

CLAMP = 5.0


class ProxySpec(Section):
    section = "proxy"
    count: int = Field(default=10, ge=1, le=100, description="Proxies a class.", json_schema_extra=FIXED)
    gain: float = Field(default=1.0, gt=0, description="Unit vectors are scaled by this.", json_schema_extra=FIXED)
    learn_scale: bool = Field(default=True, description="Learn the scores' scale.", json_schema_extra=FIXED)
    margin: float | None = Field(
        default=None, ge=0, description="Use the paper's hinge with this margin; unset, the loss of the authors' code."
    )
    tune_epochs: int = Field(default=20, ge=0, description="Epochs that train the proxies alone, on the exemplars.")
    tune_lr: float | None = Field(default=None, gt=0, description="Their rate; unset, half of the head's.")
    tune_statistics: Literal["frozen", "moving"] = Field(
        default="frozen",
        description="frozen: on features that are computed once. moving: on augmented images with the backbone in "
        "training mode, as the authors do.",
    )


class ProxyLoss(Part):
    """Replaces the cross-entropy, and clamps each gradient."""

    def __init__(self, spec: ProxySpec) -> None:
        super().__init__()
        self.margin = spec.margin
        self.signature = f"proxy loss, margin {spec.margin}"

    def loss(self, step: Step, loss: Tensor) -> Tensor:
        scores, labels = step.contest, step.labels[:, None]
        if self.margin is None:
            scores = scores - scores.amax(1, keepdim=True)
            step.losses = scores.scatter(1, labels, 0).logsumexp(1) - scores.gather(1, labels)[:, 0]
        else:
            # A finite floor keeps the slope finite for a class with no rival.
            rivals = scores.scatter(1, labels, -1e4).logsumexp(1)
            step.losses = (rivals - scores.gather(1, labels)[:, 0] + proxies(step.net).scale * self.margin).relu()
        return step.losses @ step.shares

    def gradient(self, step: Step) -> None:
        torch.nn.utils.clip_grad_value_(step.net.parameters(), CLAMP, foreach=True)


class ProxyHost(Exemplars):
    sections = (*Exemplars.sections, ProxySpec)

    @abstractmethod
    def distillation(self, net: Net, task: Task) -> Part: ...

    def closing(self) -> list[Stage]:
        return []

    def trained_head(self, width: int) -> Head:
        spec = self.recipe[ProxySpec]
        return Proxies(width, spec.count, spec.gain, spec.learn_scale)

    def plan(self, net: Net, task: Task) -> list[Stage]:
        loss, imprint = ProxyLoss(self.recipe[ProxySpec]), Do("imprint", "prepare", self.imprint)
        if not task.index:
            if not taps(net):
                progress.note("This backbone has no feature maps, so updates will keep its final feature alone.")
            # Random features say nothing of where a class's proxies belong.
            stages = [*([imprint] if net.backbone.pretrained else []), *self.remembering(self.fit(loss))]
        else:
            fit = self.rehearsing(loss, self.distillation(net, task), KeepRows(absent(net, task)))
            stages = self.teacher.around(imprint, *self.remembering(fit), *self._tuning(net, loss))
        return [*stages, *self.closing(), *self.taking_means()]

    def imprint(self, net: Net, task: Task) -> None:
        """A new class's proxies are centres of its unit features, as long as the old proxies are on average."""
        new, weight = task.train.take((task.train.labels >= task.known).nonzero()[:, 0]), proxies(net).weight.detach()
        features = F.normalize(net.all_features(new))
        length = weight[: task.known].norm(dim=2).mean() if task.known else 1.0
        for label in new.labels.unique().tolist():
            weight[label] = converged_means(features[new.labels == label], weight.shape[1]).to(weight.device) * length

    def _tuning(self, net: Net, loss: Part) -> list[Stage]:
        spec, train = self.recipe[ProxySpec], self.recipe[TrainSpec]
        rate = spec.tune_lr or train.rates(net.backbone.pretrained)[1] / 2
        train = train.model_copy(update={"epochs": spec.tune_epochs, "head_lr": rate, "schedule": "constant"})
        scale = frozenset(name for name, weight in net.named_parameters() if not weight.ndim)
        fit = Fit("tune", "consolidate", train, (loss,), partial(self._encoded, net), head_only=True, frozen=scale)
        if spec.tune_statistics == "moving":
            fit = replace(fit, examples=self.memory.examples, moves_statistics=True)
        return [fit] if spec.tune_epochs else []

    def _encoded(self, net: Net) -> Examples:
        return net.encoded(self.memory.examples())


def proxies(net: Net) -> Proxies:
    head = net.head.trained
    assert isinstance(head, Proxies)
    return head
