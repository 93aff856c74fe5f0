"""Image backbones: the built-in ViT, and any other network of timm or transformers."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from perdure.core.net import Backbone
from perdure.nets.transformer import Block, BlockSpec
from perdure.settings.spec import Intake, Spec


class Pixels(Spec):
    """How a square image becomes a network's input: scaled to `resize`, cut to its central `size`, normalised."""

    size: int
    resize: int
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)


class ImageBackbone(Backbone):
    """Takes uint8 batches of (batch, 3, size, size), laid out channels last."""

    def __init__(self, pixels: Pixels, width: int) -> None:
        super().__init__()
        self.pixels, self.width = pixels, width
        self.intake = Intake(kind="image", size=pixels.resize)

    def collate(self, items: Sequence[np.ndarray]) -> Tensor:
        side, size = self.pixels.resize, self.pixels.size
        centre = slice((side - size) // 2, (side - size) // 2 + size)
        batch = np.empty((len(items), size, size, 3), np.uint8)
        for slot, item in zip(batch, items, strict=True):
            if len(item) != side:
                item = np.asarray(Image.fromarray(item).resize((side, side), Image.Resampling.BICUBIC))
            slot[:] = item[centre, centre]
        return torch.from_numpy(batch).permute(0, 3, 1, 2)

    def normalise(self, images: Tensor) -> Tensor:
        mean, std = 255 * torch.tensor([self.pixels.mean, self.pixels.std], device=images.device)[..., None, None]
        return (images - mean).div_(std)


class VitSpec(Spec):
    family: Literal["vit"] = "vit"
    pixels: Pixels
    block: BlockSpec
    depth: int
    patch: int
    prefix: int
    """The class token and any registers."""
    norm_in: bool


class Vit(ImageBackbone):
    """A plain vision transformer whose feature is its class token."""

    chunk = 4  # the activations of four images still fit a CPU's cache

    def __init__(self, spec: VitSpec) -> None:
        super().__init__(spec.pixels, spec.block.width)
        self.patch = spec.patch
        self.embed = nn.Linear(3 * spec.patch**2, self.width)
        self.positions = nn.Parameter(torch.empty((spec.pixels.size // spec.patch) ** 2, self.width))
        self.prefix = nn.Parameter(torch.empty(spec.prefix, self.width))
        self.norm_in = nn.LayerNorm(self.width, spec.block.eps) if spec.norm_in else nn.Identity()
        self.blocks = nn.ModuleList(Block(spec.block) for _ in range(spec.depth))
        self.norm = nn.LayerNorm(self.width, spec.block.eps)

    def forward(self, images: Tensor) -> Tensor:
        grid = self.normalise(images).unfold(2, self.patch, self.patch).unfold(3, self.patch, self.patch)
        patches = grid.permute(0, 2, 3, 4, 5, 1).flatten(3).flatten(1, 2)
        x = torch.cat([self.prefix.expand(len(images), -1, -1), self.embed(patches) + self.positions], dim=1)
        runs = [(x.shape[0], x.shape[1])]
        x = self.norm_in(x).flatten(0, 1)
        for block in self.blocks:
            x = block(x, runs, first_only=block is self.blocks[-1])
        return self.norm(x)


class TimmSpec(Spec):
    family: Literal["timm"] = "timm"
    pixels: Pixels
    width: int
    architecture: str
    arguments: dict[str, Any]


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
        from perdure.nets.hub import blank_model

        super().__init__(spec.pixels, spec.width)
        self.model = blank_model(spec.config)

    def forward(self, images: Tensor) -> Tensor:
        return image_features(self.model, self.normalise(images))


def image_features(model: nn.Module, images: Tensor) -> Tensor:
    output = model(pixel_values=images)
    # A class token comes before the pooler, whose weights many checkpoints leave untrained.
    if hasattr(getattr(model, "embeddings", None), "cls_token"):
        return output.last_hidden_state[:, 0].clone()
    return output.pooler_output.flatten(1)
