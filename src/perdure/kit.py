"""What a method of your own is built from. docs/new-method.md shows how."""

from perdure.core.method import Method
from perdure.core.net import Head, Net
from perdure.core.part import Part, Step
from perdure.core.regrouping import Regrouping
from perdure.core.stage import Do, Fit, Stage
from perdure.core.task import Examples, Task
from perdure.methods.finetune import Finetune
from perdure.settings.spec import Section, TrainSpec

__all__ = [
    "Do",
    "Examples",
    "Finetune",
    "Fit",
    "Head",
    "Method",
    "Net",
    "Part",
    "Regrouping",
    "Section",
    "Stage",
    "Step",
    "Task",
    "TrainSpec",
]
