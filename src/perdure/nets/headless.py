"""An image classifier of transformers as a backbone. Whatever it gave its last layer are the features."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from perdure.nets import hub
from perdure.nets.vision import ImageBackbone, Pixels
from perdure.settings.spec import Spec

ARCHITECTURES = (
    "clip",
    "siglip",
    *(name for name in hub.IMAGE_MODELS if name != "dinov3_vit" and not name.endswith("_vision_model")),
)


class HeadlessSpec(Spec):
    family: Literal["hub-classifier"] = "hub-classifier"
    pixels: Pixels
    width: int
    config: dict[str, Any]


class Headless(ImageBackbone):
    def __init__(self, spec: HeadlessSpec) -> None:
        from transformers import AutoModelForImageClassification

        super().__init__(spec.pixels, spec.width)
        config = hub.parsed_config(spec.config, ARCHITECTURES)
        self.model = AutoModelForImageClassification.from_config(config, trust_remote_code=False, dtype=torch.float32)
        self.model.classifier = nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        return self.model(pixel_values=self.normalise(images)).logits.flatten(1)
