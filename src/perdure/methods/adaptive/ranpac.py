"""RanPAC."""

from typing import Any, ClassVar

from pydantic import Field

from perdure.core.net import Net
from perdure.core.stage import Do, Stage
from perdure.core.task import Task
from perdure.methods.adaptive.adapting import Adapting, AdaptSpec
from perdure.methods.frozen.ridge import RidgeEstimator, RidgeSpec
from perdure.ops import moments
from perdure.settings.spec import FIXED, Section


class RanpacSpec(Section):
    section = "ranpac"
    blocks: int = Field(
        default=1,
        ge=1,
        description="The first batch trains a ViT's last so many blocks. Any other backbone is trained whole.",
        json_schema_extra=FIXED,
    )


class Ranpac(Adapting):
    """Train the backbone on the first batch, then freeze it under a ridge head on random features.

    McDonnell and others, 2023. The paper trains adapters and a linear head with SGD. Here the last blocks themselves
    are trained, with AdamW, against the class means, so the served network gains no layer. The head is ridge's.
    """

    sections = (AdaptSpec, RanpacSpec, RidgeSpec)
    defaults: ClassVar[dict[str, Any]] = {"ridge.features": 10_000}
    kinds = (RidgeEstimator,)

    def moving(self, net: Net) -> list[str] | None:
        return net.backbone.last(self.recipe[RanpacSpec].blocks)

    def moves(self, net: Net, index: int) -> bool:
        return not index and next(net.backbone.parameters(), None) is not None

    def plan(self, net: Net, task: Task) -> list[Stage]:
        if not self.moves(net, task.index):
            return super().plan(net, task)
        tidy = Do("forget the means", "learn", lambda *_: self.pending.clear())
        return [Do("means", "prepare", self._take_means), self.adaptation(net, task), tidy, *super().plan(net, task)]

    def _take_means(self, net: Net, task: Task) -> None:
        gathered = moments.empty(len(net.classes), net.backbone.width, "none", net.device)
        for features, labels in net.encode(task.train):
            moments.add_(gathered, features, labels)
        self.pending.put({"means": gathered.means})
