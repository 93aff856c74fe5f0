"""Learning without forgetting."""

from pydantic import Field

from perdure.core.net import Net
from perdure.core.stage import Fit, Stage
from perdure.core.task import Task
from perdure.methods.finetune import Finetune
from perdure.parts.distillation import Distil, Teacher
from perdure.settings.recipe import Recipe
from perdure.settings.spec import Section, TrainSpec


class LwfSpec(Section):
    section = "lwf"
    strength: float = Field(default=1.0, ge=0, description="The weight of the distillation loss.")
    temperature: float = Field(default=2.0, gt=0, description="Scores are divided by this before they are compared.")
    warm_up: int = Field(default=0, ge=0, description="Epochs that train the head alone, before the rest.")


class Lwf(Finetune):
    """Keep the old classes' scores on the new inputs close to those that the previous model gave.

    Li and Hoiem, 2016. The divergence is not multiplied by the squared temperature. It stores no example.
    """

    sections = (TrainSpec, LwfSpec)

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.teacher = Teacher()

    def plan(self, net: Net, task: Task) -> list[Stage]:
        if not task.known:
            return [self.fit()]
        lwf = self.recipe[LwfSpec]
        distil = Distil(self.teacher, net, task, lwf.strength, lwf.temperature)
        brief = self.recipe[TrainSpec].model_copy(update={"epochs": lwf.warm_up})
        warm_up = [Fit("warm up", "prepare", brief, (distil,), head_only=True)] if lwf.warm_up else []
        return self.teacher.around(*warm_up, self.fit(distil))
