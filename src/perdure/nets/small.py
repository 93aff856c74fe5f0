"""Small backbones that start from random weights and need no download."""

import re
import zlib
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from perdure.core.net import Backbone
from perdure.core.task import PAD
from perdure.nets.text import padded
from perdure.nets.vision import ImageBackbone, Pixels
from perdure.settings.spec import Intake, Spec


class SmallSpec(Spec):
    family: Literal["small-cnn", "ngrams", "identity", "small-mlp"]
    size: PositiveInt


class SmallCnn(ImageBackbone):
    """Two convolutions on 16-pixel images, for digits, icons and trying things out."""

    pretrained = mixed_precision = False
    chunk = 256

    def __init__(self, spec: SmallSpec) -> None:
        super().__init__(Pixels(size=spec.size, resize=spec.size, mean=(0.5,) * 3, std=(0.5,) * 3), width=32 * 4 * 4)
        self.layers = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(16, 32, 3, padding=1),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(4),
            nn.Flatten(),
            nn.LayerNorm(self.width),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(self.normalise(images))


class Ngrams(Backbone):
    """The sum of random vectors for a text's words and their three-letter pieces, found by hashing."""

    pretrained = mixed_precision = False
    chunk = 256
    width = 384
    buckets = 8192

    def __init__(self, spec: SmallSpec) -> None:
        super().__init__()
        self.intake = Intake(kind="text", size=spec.size)
        self.vectors = nn.Parameter(torch.randn(self.buckets, self.width) / self.width**0.5)

    def collate(self, items: Sequence[str]) -> Tensor:
        return padded([self._hashes(text) for text in items])

    def _hashes(self, text: str) -> list[int]:
        words = [f"<{word}>" for word in re.findall(r"\w+|\S", text.casefold())]
        pieces = [word[start : start + 3] for word in words for start in range(len(word) - 2)]
        return [zlib.crc32(gram.encode()) % self.buckets for gram in words + pieces] or [0]

    def forward(self, ids: Tensor) -> Tensor:
        sums = F.embedding_bag(ids.clamp(min=0), self.vectors, mode="sum", per_sample_weights=(ids != PAD).float())
        return F.layer_norm(sums, (self.width,))


class VectorBackbone(Backbone):
    """Takes float32 (batch, length) vectors."""

    pretrained = mixed_precision = False
    chunk = 2048

    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        self.intake, self.width = Intake(kind="vector", size=length), width

    def collate(self, items: Sequence[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.stack(items, dtype=np.float32))


class Identity(VectorBackbone):
    """For vectors that are already features."""

    def __init__(self, spec: SmallSpec) -> None:
        super().__init__(spec.size, spec.size)

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors


class SmallMlp(VectorBackbone):
    """Two hidden layers of 256 units."""

    plain_layers = True

    def __init__(self, spec: SmallSpec) -> None:
        super().__init__(spec.size, 256)
        self.layers = nn.Sequential(nn.Linear(spec.size, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU())

    def forward(self, vectors: Tensor) -> Tensor:
        return self.layers(vectors)
