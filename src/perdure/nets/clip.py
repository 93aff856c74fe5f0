"""CLIP on the built-in transformer: an image backbone that also turns a class's name into a feature."""

from collections.abc import Sequence
from types import ModuleType
from typing import Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from perdure import progress
from perdure.core.state import digest
from perdure.errors import PerdureError
from perdure.nets.transformer import MOST_BLOCKS, Block, BlockSpec
from perdure.nets.vision import Vit, VitSpec
from perdure.settings.spec import Spec

_QUALITIES = ("blurry ", "black and white ", "low contrast ", "high contrast ", "bad ", "good ")
PROMPTS = [
    f"a {quality}photo of {article} {size}{{}}."
    for article in ("a", "the")
    for quality, size in (("", ""), *((quality, "") for quality in _QUALITIES), ("", "small "), ("", "big "))
]
_named: dict[tuple[str, str], Tensor] = {}
"""Features by text tower and name. The runs of a grid all ask for the same ones."""


def library() -> ModuleType:
    try:
        import open_clip
    except ImportError as error:
        raise PerdureError(
            "Loading a CLIP model, or giving it a new class, needs open_clip. "
            "Install it with: pip install 'perdure[clip]'"
        ) from error
    return open_clip


class TextTowerSpec(Spec):
    block: BlockSpec
    depth: int = Field(gt=0, le=MOST_BLOCKS)
    words: PositiveInt
    context: PositiveInt


class ClipSpec(VitSpec):
    family: Literal["clip"] = "clip"  # type: ignore[assignment]
    width: PositiveInt
    """Of the space that images and texts share."""
    scale: PositiveFloat
    """What CLIP multiplies a cosine by."""
    text: TextTowerSpec


class TextTower(nn.Module):
    def __init__(self, spec: TextTowerSpec, width: int) -> None:
        super().__init__()
        self.words = nn.Parameter(torch.empty(spec.words, spec.block.width))
        self.positions = nn.Parameter(torch.empty(spec.context, spec.block.width))
        self.blocks = nn.ModuleList(Block(spec.block) for _ in range(spec.depth))
        self.norm = nn.LayerNorm(spec.block.width, spec.block.eps)
        self.project = nn.Linear(spec.block.width, width, bias=False)

    def forward(self, ids: Tensor) -> Tensor:
        """(texts, context) token ids to (texts, width). A text ends at its highest id, and sees no padding."""
        ends = ids.argmax(1)
        shape = (len(ids), int(ends.max()) + 1)
        x = (self.words[ids[:, : shape[1]]] + self.positions[: shape[1]]).flatten(0, 1)
        for block in self.blocks:
            x = block(x, [shape])
        return self.project(self.norm(x.unflatten(0, shape)[torch.arange(len(ids)), ends]))


class Clip(Vit):
    """Its text tower is stored with it and never trained."""

    def __init__(self, spec: ClipSpec) -> None:
        super().__init__(spec)
        self.width, self.scale = spec.width, spec.scale
        self.project = nn.Linear(spec.block.width, spec.width, bias=False)
        self.text = TextTower(spec.text, spec.width).requires_grad_(False)

    def forward(self, inputs: Tensor, start: int | None = None) -> Tensor:
        return self.project(super().forward(inputs, start))

    @torch.no_grad()
    def name_features(self, names: Sequence[str]) -> Tensor:
        """(names, width): the mean direction of each name's prompts. An underscore is read as a space."""
        tower, device = digest(self.text.parameters()), self.text.words.device
        with progress.bar("Reading class names", len(names)) as advance:
            for name in names:
                if (tower, name) not in _named:
                    prompts = [prompt.format(name.replace("_", " ")) for prompt in PROMPTS]
                    ids = library().tokenize(prompts, len(self.text.positions)).to(device)
                    _named[tower, name] = F.normalize(F.normalize(self.text(ids)).mean(0), dim=0).cpu()
                advance(1)
        return torch.stack([_named[tower, name] for name in names]).to(device)
