"""A version that gives up its probe."""

from typing import Any

import torch
from torch import nn

from perdure.core.state import dump
from perdure.core.task import Examples, Task
from perdure.data.probe import Probe
from perdure.engine.learner import Learner
from perdure.methods import registry
from perdure.methods.adaptive.auto import Auto
from perdure.methods.frozen.closed_form import ClosedForm
from perdure.store.records import Version
from perdure.store.writer import Writer


def without_probe(writer: Writer, version: Version, module: nn.Module | None) -> Version:
    """A solved head has the probe added afresh in every update, so its statistics must now take it in for good."""
    changes: dict[str, Any] = {"probe": None, "probe_inputs": {}}
    recipe = registry.resolve(version.recipe)
    if version.files.probe and issubclass(registry.find(version.recipe["method"]), ClosedForm):
        probe, learner = (
            Probe.load(writer, version.files),
            Learner.open(writer, version, recipe, module, torch.device("cpu")),
        )
        learner.recall(writer, version)
        examples = Examples(torch.from_numpy(probe.features), torch.from_numpy(probe.marks.classes), encoded=True)
        assert isinstance(learner.method, ClosedForm)
        learner.method.gather(learner.net, Task(0, (), examples, examples))
        if isinstance(learner.method, Auto):
            learner.method.give_up_adapting()
        changes["method"] = writer.put(dump(learner.method))
    return version.model_copy(update={"files": version.files.model_copy(update=changes)})
