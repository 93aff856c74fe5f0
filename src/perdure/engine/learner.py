"""A net and its method: made from a recipe, or opened from a stored version."""

from dataclasses import dataclass
from importlib.metadata import version as installed
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from perdure.core.method import Method
from perdure.core.net import Net
from perdure.core.regrouping import Regrouping
from perdure.core.state import dump, dump_tensors, restore
from perdure.core.streams import stream
from perdure.engine.unknown import upkeep
from perdure.errors import PerdureError
from perdure.methods import registry
from perdure.nets import backbones
from perdure.nets.vision import Vit
from perdure.settings.recipe import Recipe
from perdure.settings.spec import General, Kind, TrainSpec
from perdure.store.records import Version
from perdure.store.store import Store
from perdure.store.writer import Writer

LIBRARIES = ("perdure", "torch", "timm", "transformers", "tokenizers", "pillow", "numpy", "safetensors")


def libraries() -> dict[str, str]:
    """The versions that are stored with whatever was computed."""
    return {name: installed(name) for name in LIBRARIES}


@dataclass(frozen=True)
class Learner:
    net: Net
    method: Method
    backbone: dict[str, Any]
    """The description that rebuilds the backbone."""

    def __post_init__(self) -> None:
        if moving := self.method.moving(self.net):
            for name, weight in self.net.backbone.named_parameters():
                weight.requires_grad_(weight.requires_grad and name in moving)

    @staticmethod
    def create(recipe: Recipe, kind: Kind, size: int | None, module: nn.Module | None, device: torch.device) -> Learner:
        """`size` is the length of a vector. `module` is the user's own backbone."""
        general = recipe[General]
        if general.image_size and kind != "image":
            raise PerdureError(f"The setting image_size applies to images, and the data is {kind}s.")
        if TrainSpec in recipe and recipe[TrainSpec].augment != "none" and kind != "image":
            raise PerdureError(f"The setting train.augment applies to images, and the data is {kind}s.")
        with stream(general.seed, "create"):
            choice = str(general.backbone) if module is None else module
            description, backbone = backbones.create(choice, kind, size or general.image_size)
            method = registry.build(recipe)
            net = Net(backbone, method.head(backbone.width), precision=general.precision)
        if isinstance(backbone, Vit):
            backbone.focus.fill_(general.focus or 0)
        elif general.focus or (TrainSpec in recipe and recipe[TrainSpec].last_blocks):
            setting = "focus" if general.focus else "train.last_blocks"
            raise PerdureError(f"The setting {setting} needs a plain ViT, which {general.backbone} is not.")
        return Learner(net.to(device).eval(), method.to(device), description)

    @staticmethod
    def open(store: Store, version: Version, recipe: Recipe, module: nn.Module | None, device: torch.device) -> Learner:
        """The version's net, with a method that remembers nothing until `recall`. Serving needs no more."""
        general = recipe[General]
        with stream(general.seed, "open"):
            weights = _tensors(store, version.files.backbone) | top_of(store, version)
            backbone = backbones.rebuild(version.backbone, weights, module)
            method = registry.build(recipe)
            net = Net(backbone, method.head(backbone.width), version.classes, general.precision)
        head = _tensors(store, version.files.head)
        for name in dict(net.named_buffers(recurse=False)):
            setattr(net, name, head.pop(name))
        restore(net.head, head)
        return Learner(net.to(device).eval(), method, version.backbone)

    def check_servable(self) -> None:
        if self.net.backbone.batch_statistics:
            raise PerdureError(
                "This backbone normalises by the statistics of each batch, so an input's answer would depend on the "
                "inputs beside it. It serves experiments alone. Choose another, such as convnet or resnet18-slim."
            )

    def recall(self, store: Store, version: Version) -> None:
        restore(self.method, _tensors(store, version.files.method))
        self.method.to(self.net.device)

    def regroup(self, regrouping: Regrouping) -> None:
        kind = type(self.method)
        if self.method.state_dict() and not _is_ours(kind) and _is_ours(kind.regroup):
            raise PerdureError(
                f"The method {self.method.recipe[General].method} does not say what it keeps by class, so its classes "
                f"cannot be merged or dropped. Give {kind.__name__} a `regroup`."
            )
        upkeep.regroup(self.net, regrouping)
        self.method.regroup(self.net, regrouping)

    def save(self, writer: Writer, parent: Version | None) -> dict[str, str]:
        """Stage the files of the backbone, the head and the method, and return their names."""
        moving, weights = self.method.moving(self.net), self.net.backbone.state_dict()
        unchanged = parent.files.backbone if parent and moving is not None else None
        top = {"top": writer.put(dump_tensors({name: weights.pop(name) for name in moving}))} if moving else {}
        return top | {
            "backbone": unchanged or writer.put(dump_tensors(weights)),
            "head": writer.put(dump(self.net.head, **dict(self.net.named_buffers(recurse=False)))),
            "method": writer.put(dump(self.method), private=self.method.confidential),
        }


def top_of(store: Store, version: Version) -> dict[str, Tensor]:
    return _tensors(store, version.files.top) if version.files.top else {}


def _is_ours(defined: object) -> bool:
    return defined.__module__.startswith("perdure.")


def _tensors(store: Store, name: str) -> dict[str, Tensor]:
    return safetensors.torch.load(store.read(name))
