"""What the methods with a replay memory share."""

from dataclasses import replace

from perdure.core.net import Net
from perdure.core.regrouping import Regrouping
from perdure.core.stage import Do, Fit, Stage
from perdure.errors import PerdureError
from perdure.methods.finetune import Finetune
from perdure.parts.memory import Memory, MemorySpec
from perdure.parts.replay import Offer
from perdure.settings.recipe import Recipe


class Rehearsal(Finetune):
    keeps_inputs = True

    def __init__(self, recipe: Recipe, keeps_logits: bool = False) -> None:
        super().__init__(recipe)
        self.memory = Memory(recipe[MemorySpec], keeps_logits)

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        spec = recipe[MemorySpec]
        if spec.per_class and spec.fill in ("reservoir", "stream"):
            raise PerdureError(f"memory.per_class needs memory.fill=balanced or herding, and it is {spec.fill}.")

    def regroup(self, net: Net, regrouping: Regrouping) -> None:
        self.memory.regroup(regrouping)
        super().regroup(net, regrouping)

    def remembering(self, fit: Fit) -> list[Stage]:
        """The stage, and whatever fills the memory."""
        if self.memory.spec.fill == "stream":
            return [replace(fit, parts=(*fit.parts, Offer(self.memory)))]
        return [fit, Do("fill the memory", "consolidate", self.memory.fill)]
