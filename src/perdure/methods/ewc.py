"""Elastic weight consolidation."""

from pydantic import Field

from perdure.core.net import Net
from perdure.core.regrouping import Regrouping
from perdure.core.stage import Do, Stage
from perdure.core.task import Task
from perdure.methods.finetune import Finetune
from perdure.parts.fisher import FisherSpec, fisher
from perdure.parts.penalty import Anchor, Penalty, flat_weights
from perdure.settings.recipe import Recipe
from perdure.settings.spec import FIXED, Section, TrainSpec


class EwcSpec(Section):
    section = "ewc"
    strength: float = Field(default=1000.0, ge=0, description="Lambda. Its scale depends on fisher.estimator.")
    online: bool = Field(
        default=False, description="Anchor at the latest weights alone, not at each task's.", json_schema_extra=FIXED
    )
    decay: float = Field(default=1.0, gt=0, le=1, description="Each task multiplies the earlier Fisher values by this.")


class Ewc(Finetune):
    """Hold each weight near its old value, as firmly as the old tasks' Fisher information says.

    The loss gains strength / 2 * sum over old tasks k of F_k (w - w_k)^2 (Kirkpatrick et al., 2017). The online form
    has one anchor, at the latest weights (Schwarz et al., 2018). It stores no example. With one head shared by all
    tasks it still forgets, since nothing tells old classes from new ones.
    """

    sections = (TrainSpec, EwcSpec, FisherSpec)

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.anchor = Anchor()

    def grow(self, net: Net, task: Task) -> None:
        super().grow(net, task)
        self.anchor.grow(net)

    def regroup(self, net: Net, regrouping: Regrouping) -> None:
        self.anchor.regroup(net, regrouping)
        super().regroup(net, regrouping)

    def plan(self, net: Net, task: Task) -> list[Stage]:
        parts = [Penalty(self.anchor, self.recipe[EwcSpec].strength)] if task.index else []
        return [self.fit(*parts), Do("fisher", "consolidate", self.consolidate)]

    def consolidate(self, net: Net, task: Task) -> None:
        ewc, how = self.recipe[EwcSpec], self.recipe[FisherSpec]
        sample = task.train.sample(how.examples)
        self.anchor.precision *= ewc.decay
        self.anchor.add(
            flat_weights(net), fisher(net, sample, how.estimator, self.recipe[TrainSpec].batch_size, task.heads)
        )
        if ewc.online:
            self.anchor.centre = flat_weights(net)
