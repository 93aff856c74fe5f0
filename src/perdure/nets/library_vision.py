"""Image backbones that timm or transformers runs."""

import inspect
import re
from typing import Any, Literal

from pydantic import Field, field_validator
from torch import Tensor, nn

from perdure.errors import listing
from perdure.nets.vision import ImageBackbone, Pixels
from perdure.settings.spec import Spec


class TimmSpec(Spec):
    family: Literal["timm"] = "timm"
    pixels: Pixels
    width: int
    architecture: str = Field(pattern=r"^\w+$")
    """A bare name. With a prefix, timm would fetch or read the model's settings."""
    arguments: dict[str, Any]

    @field_validator("arguments")
    @classmethod
    def _only_shapes(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        return shape_arguments(arguments)


def shape_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """The same arguments for timm, once sure that they only shape the network and name nothing to load."""

    def plain(key: str, value: Any) -> bool:
        if re.search("pretrained|checkpoint|cache|device|dtype|features_only", key):
            return False
        if isinstance(value, dict):
            return all(plain(*item) for item in value.items())
        if isinstance(value, list | tuple):
            return all(plain(key, item) for item in value)
        return not isinstance(value, str) or bool(re.fullmatch(r"[\w+-]*", value))

    if refused := [key for key, value in arguments.items() if not plain(key, value)]:
        raise ValueError(f"the arguments {listing(refused)} do more than shape the network")
    return arguments


class Timm(ImageBackbone):
    def __init__(self, spec: TimmSpec) -> None:
        import timm

        super().__init__(spec.pixels, spec.width)
        self.model = timm.create_model(spec.architecture, pretrained=False, num_classes=0, **spec.arguments)

    def forward(self, images: Tensor) -> Tensor:
        return self.model(self.normalise(images))


class HubVisionSpec(Spec):
    family: Literal["hub-vision"] = "hub-vision"
    pixels: Pixels
    width: int
    config: dict[str, Any]


class HubVision(ImageBackbone):
    """A vision model of the transformers library."""

    def __init__(self, spec: HubVisionSpec) -> None:
        from perdure.nets.hub import IMAGE_MODELS, blank_model

        super().__init__(spec.pixels, spec.width)
        self.model = blank_model(spec.config, IMAGE_MODELS)

    def forward(self, images: Tensor) -> Tensor:
        return image_features(self.model, self.normalise(images))


def reads_class_token(model: Any) -> bool:
    """A class token comes before the pooler, whose weights many checkpoints leave untrained."""
    has_token = hasattr(getattr(model, "embeddings", None), "cls_token")
    return has_token and not getattr(model.config, "use_mean_pooling", False)


def image_features(model: nn.Module, images: Tensor) -> Tensor:
    """(batch, width) features of a transformers model, for normalised images of any size that it can take."""
    resampled = {"interpolate_pos_encoding": True}
    if not resampled.keys() <= inspect.signature(model.forward).parameters.keys():
        resampled = {}
    output = model(pixel_values=images, **resampled)
    return output.last_hidden_state[:, 0].clone() if reads_class_token(model) else output.pooler_output.flatten(1)
