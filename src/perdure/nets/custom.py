"""A user's own module as the backbone.

It is called with float32 (batch, 3, size, size) images in 0..1, with a list of texts, or with float32 (batch, length)
vectors, and returns one row of features for each.
"""

import copy
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from perdure.core.net import Backbone
from perdure.core.task import PAD
from perdure.errors import PerdureError, listing
from perdure.nets.small import VectorBackbone
from perdure.nets.text import padded
from perdure.nets.vision import ImageBackbone, Pixels
from perdure.settings.spec import Intake, Spec


class CustomSpec(Spec):
    family: Literal["custom"] = "custom"
    intake: Intake
    width: int


class CustomImage(ImageBackbone):
    mixed_precision = False

    def __init__(self, spec: CustomSpec, module: nn.Module) -> None:
        super().__init__(Pixels(size=spec.intake.size, resize=spec.intake.size), spec.width)
        self.module = module

    def forward(self, images: Tensor) -> Tensor:
        return self.module(self.normalise(images).contiguous()).flatten(1)


class CustomText(Backbone):
    mixed_precision = False

    def __init__(self, spec: CustomSpec, module: nn.Module) -> None:
        super().__init__()
        self.intake, self.width, self.module = spec.intake, spec.width, module

    def collate(self, items: Sequence[str]) -> Tensor:
        # Every batch is a tensor, so that parts can store and mix batches without knowing their kind.
        return padded([list(text.encode()) for text in items])

    def forward(self, codes: Tensor) -> Tensor:
        return self.module([bytes(row[row != PAD].tolist()).decode() for row in codes]).flatten(1)


class CustomVector(VectorBackbone):
    pretrained = True

    def __init__(self, spec: CustomSpec, module: nn.Module) -> None:
        super().__init__(spec.intake.size, spec.width)
        self.module = module

    def forward(self, vectors: Tensor) -> Tensor:
        # A module that works in place would otherwise overwrite the examples.
        return self.module(vectors.clone()).flatten(1)


def wrap(spec: CustomSpec, module: nn.Module) -> Backbone:
    match spec.intake.kind:
        case "image":
            return CustomImage(spec, module)
        case "text":
            return CustomText(spec, module)
        case "vector":
            return CustomVector(spec, module)


def adopt(module: nn.Module) -> nn.Module:
    """A copy on the CPU and in training mode, as every new backbone is. The user's instance stays as it was."""
    try:
        return copy.deepcopy(module).cpu().train()
    except Exception as error:
        raise PerdureError(f"The backbone must allow copy.deepcopy and hold real weights: {error}") from error


def measure(module: nn.Module, intake: Intake) -> CustomSpec:
    """Try the module on two blank inputs, to find its width and to fail before any real work."""
    shapes = {"image": (2, 3, intake.size, intake.size), "vector": (2, intake.size)}
    sample = torch.zeros(shapes[intake.kind]) if intake.kind in shapes else ["a text", "another text"]
    takes = f"a float32 tensor of shape {shapes[intake.kind]}" if intake.kind in shapes else "a list of 2 texts"
    try:
        with torch.no_grad():
            features = module.eval()(sample)
    except Exception as error:
        hint = " Set image_size if it needs another size." if intake.kind == "image" else ""
        raise PerdureError(f"The backbone failed on {takes}: {str(error).rstrip('.')}.{hint}") from error
    module.train()
    if others := [name for name, value in module.state_dict().items() if not isinstance(value, Tensor)]:
        raise PerdureError(f"Only tensors can be stored, and the backbone's state_dict also has {listing(others)}.")
    if not isinstance(features, Tensor) or features.ndim < 2 or len(features) != 2 or not features.numel():
        raise PerdureError(f"Given {takes}, the backbone must return a tensor with one row of features for each.")
    return CustomSpec(intake=intake, width=features[0].numel())
