"""What the gradient-projection methods share."""

from abc import abstractmethod
from dataclasses import replace
from functools import cache

from torch import Tensor

from perdure import progress
from perdure.auditing.runs import Space
from perdure.core.net import Net
from perdure.core.stage import Do, Fit, Stage
from perdure.core.state import Shelf
from perdure.core.task import Task
from perdure.errors import listing
from perdure.methods.finetune import Finetune
from perdure.ops.subspaces import Projector
from perdure.parts.layers import HEAD, Layers, projectable, width
from perdure.parts.projection import Project, keeping_old_heads
from perdure.settings.recipe import Recipe
from perdure.settings.spec import TrainSpec


class Projecting(Finetune):
    """After the first task, a layer moves only where its `projector` lets it, and all that has none stays as it is."""

    train_norms = False
    """Normalisation layers go on learning."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.spaces = Shelf()
        """For each layer that has a projector, the matrix behind it."""

    @abstractmethod
    def protect(self, net: Net, task: Task, layers: Layers) -> None:
        """Bring `spaces` up to date with the task that was just learned."""

    @abstractmethod
    def projector(self, name: str) -> Projector: ...

    @abstractmethod
    def free(self, name: str, space: Tensor) -> float:
        """How many of the layer's directions can still move. One that can move in part counts in part."""

    def plan(self, net: Net, task: Task) -> list[Stage]:
        stage = self.projected(net, task) if task.index else self.fit()
        return [stage, Do("protect", "consolidate", self.consolidate)]

    def projected(self, net: Net, task: Task) -> Fit:
        full = self._full()
        layers = {
            name: layer
            for name, layer in projectable(net, task).items()
            if name in self.spaces and (name not in full or name == HEAD)
        }
        trained = {f"{name}.weight" for name in layers} | (net.norm_weights() if self.train_norms else set())
        frozen = {name for name, _ in net.backbone.named_parameters("backbone")} - trained
        lasting = keeping_old_heads(task, self.recipe[TrainSpec])
        return replace(
            self.fit(Project(layers, cache(self.projector)), *lasting),
            frozen=frozenset(frozen | ({"head.bias"} if HEAD in layers else set())),
            lasting=lasting,
        )

    def consolidate(self, net: Net, task: Task) -> None:
        layers, full = projectable(net, task), self._full()
        self.protect(net, task, layers)
        self.inside.spaces = [
            Space(layer=name.removeprefix("backbone."), size=width(layer), free=self.free(name, self.spaces[name]))
            for name, layer in layers.items()
            if name in self.spaces
        ]
        if not task.index:
            self._name_the_uncovered(net)
        if filled := sorted(self._full() - full):
            progress.note(
                f"No direction is left free in {listing(name.removeprefix('backbone.') for name in filled)}, so "
                "projected training can change nothing there. A lower projection.threshold leaves more room."
            )

    def _full(self) -> set[str]:
        return {name for name, space in self.spaces.tensors().items() if not self.free(name, space)}

    def _name_the_uncovered(self, net: Net) -> None:
        """Biases and normalisation layers stay too, which surprises no one."""
        expected = {f"{name}.weight" for name in self.spaces.tensors()} | net.norm_weights()
        if others := [
            name.removeprefix("backbone.").removesuffix(".weight")
            for name, weight in net.backbone.named_parameters("backbone")
            if name not in expected and weight.requires_grad and weight.ndim > 1
        ]:
            progress.note(
                f"Only linear and convolution layers that are called as such can be projected, so projected training "
                f"will leave these as they are now: {listing(others)}."
            )
