"""What image backbones share, and the built-in ViT."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, cast

import numpy as np
import torch
from PIL import Image, ImageOps
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from perdure.core.net import Backbone
from perdure.errors import PerdureError
from perdure.nets.transformer import MOST_BLOCKS, Block, BlockSpec
from perdure.settings.spec import Intake, Spec

LARGEST_SIZE = 1024
SPREAD = 0.2
"""The deviation of the bell that a focus of 1 lays over the patches, as a share of the image's side."""


class Pixels(Spec):
    """How a square image becomes a network's input: scaled to `resize`, cut to its central `size`, normalised."""

    size: int = Field(gt=0, le=LARGEST_SIZE)
    resize: int = Field(gt=0, le=2 * LARGEST_SIZE)
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)


def size_error(name: str, size: int, error: Exception) -> PerdureError:
    return PerdureError(f"The backbone {name!r} cannot take images of {size} pixels. Change image_size. ({error})")


class ImageBackbone(Backbone):
    """Takes uint8 batches of (batch, 3, size, size), laid out channels last."""

    def __init__(self, pixels: Pixels, width: int) -> None:
        super().__init__()
        self.pixels, self.width = pixels, width
        self.intake = Intake(kind="image", size=pixels.resize)

    def collate(self, items: Sequence[np.ndarray]) -> Tensor:
        side, size = self.pixels.resize, self.pixels.size
        margin = round((side - size) / 2)
        centre = slice(margin, margin + size)
        batch = np.empty((len(items), size, size, 3), np.uint8)
        for slot, item in zip(batch, items, strict=True):
            if item.shape[:2] != (side, side):
                item = np.asarray(ImageOps.fit(Image.fromarray(item), (side, side), Image.Resampling.BICUBIC))
            slot[:] = item[centre, centre]
        return torch.from_numpy(batch).permute(0, 3, 1, 2)

    def normalise(self, images: Tensor) -> Tensor:
        moments = 255 * torch.tensor([self.pixels.mean, self.pixels.std])[..., None, None]
        mean, std = moments.to(images.device, non_blocking=True)
        return (images - mean).div_(std)


def is_tokens(inputs: Tensor) -> bool:
    """A batch of images has one more axis."""
    return inputs.ndim == 3


class VitSpec(Spec):
    family: Literal["vit"] = "vit"
    pixels: Pixels
    block: BlockSpec
    depth: int = Field(gt=0, le=MOST_BLOCKS)
    patch: PositiveInt
    prefix: PositiveInt
    """The class token and any registers."""
    norm_in: bool
    patch_mean: bool = False
    """Follow the class token with the mean patch token, taken before the last block, where it costs nothing."""


class Vit(ImageBackbone):
    """A plain vision transformer whose feature is its class token."""

    chunk = 4  # the activations of four images still fit a CPU's cache
    focus: Tensor
    """How much the centre of the image is favoured: up to a half by the patches' mean, and then by the last block."""
    seen: Tensor | None = None
    """The places of the patches that the last block reads, if not all."""

    def __init__(self, spec: VitSpec) -> None:
        width = spec.block.width
        super().__init__(spec.pixels, 2 * width if spec.patch_mean else width)
        self.patch, self.patch_mean = spec.patch, spec.patch_mean
        self.embed = nn.Linear(3 * spec.patch**2, width)
        self.positions = nn.Parameter(torch.empty((spec.pixels.size // spec.patch) ** 2, width))
        self.prefix = nn.Parameter(torch.empty(spec.prefix, width))
        self.norm_in = nn.LayerNorm(width, spec.block.eps) if spec.norm_in else nn.Identity()
        self.blocks = nn.ModuleList(Block(spec.block) for _ in range(spec.depth))
        self.norm = nn.LayerNorm(width, spec.block.eps)
        self.register_buffer("focus", torch.zeros(()))

    def tokens(self, images: Tensor, start: int) -> Tensor:
        """The (batch, tokens, width) states that enter the block `start`.

        At the depth itself, only the last block's feed-forward layers are still to come. All that they need is the
        class token, followed with `patch_mean` by the patches' mean.
        """
        grid = self.normalise(images).unfold(2, self.patch, self.patch).unfold(3, self.patch, self.patch)
        patches = grid.permute(0, 2, 3, 4, 5, 1).flatten(3).flatten(1, 2)
        x = torch.cat([self.prefix.expand(len(images), -1, -1), self.embed(patches) + self.positions], dim=1)
        x = self._through(self.norm_in(x), 0, min(start, len(self.blocks) - 1))
        return self.attended(x) if start == len(self.blocks) else x

    def token_shape(self, start: int) -> tuple[int, int]:
        whole = len(self.prefix) + len(self.positions)
        return 1 + self.patch_mean if start == len(self.blocks) else whole, self.prefix.shape[1]

    def attended(self, x: Tensor) -> Tensor:
        """From the tokens that enter the last block to those at the depth."""
        priors, prefix = self.priors(), len(self.prefix)
        if self.seen is not None:
            x = torch.cat([x[:, :prefix], x[:, prefix + self.seen]], 1)
            priors = priors[:, self.seen] + math.log(len(self.positions) / len(self.seen))
        x = x.to(self.focus.dtype)
        return self._attended(x[:, 0], self.standardised(x), *priors.unbind())

    def attended_clusters(self, prefixes: Tensor, centres: Tensor, masses: Tensor) -> Tensor:
        """The same for (batch, clusters, width) standardised patches, with (batch, clusters, places) masses."""
        standard = torch.cat([self.standardised(prefixes), centres], 1)
        priors = (masses @ self.priors().exp().T).clamp(min=1e-30).log()
        return self._attended(prefixes[:, 0], standard, *priors.unbind(-1))

    def standardised(self, tokens: Tensor) -> Tensor:
        return F.layer_norm(tokens, tokens.shape[-1:], eps=self.norm.eps)

    def priors(self) -> Tensor:
        """(2, patches) logarithms of the weights under the focus, in the attention and in the mean. They average 1."""
        side = self.pixels.size // self.patch
        squares = (((torch.arange(side, device=self.focus.device) + 0.5) / side - 0.5) / SPREAD).square()
        strengths = torch.stack([(2 * self.focus - 1).clamp(min=0), (2 * self.focus).clamp(max=1)])
        logs = -strengths[:, None] * (squares[:, None] + squares).flatten() / 2
        return logs - logs.exp().mean(1, keepdim=True).log()

    @contextmanager
    def thinned(self, share: float) -> Iterator[None]:
        """Inside, the last block reads a random share of the patches, at the same places in every image."""
        count = len(self.positions)
        self.seen = torch.rand(count, device=self.focus.device).topk(math.ceil(share * count)).indices
        try:
            yield
        finally:
            del self.seen

    def forward(self, inputs: Tensor, start: int | None = None) -> Tensor:
        """Images, or their `tokens` at `start`. Unless it is given, that is the last block or the depth."""
        *early, last = cast(list[Block], self.blocks)
        if start is None and is_tokens(inputs):
            start = len(self.blocks) if inputs.shape[1:] == self.token_shape(len(self.blocks)) else len(early)
        if start == len(self.blocks):
            return self._finish(inputs)
        x = self.tokens(inputs, len(early)) if start is None else self._through(inputs, start, len(early))
        # Folding never calls the layer qkv, so it would leave nothing for a hook there to see.
        if not (last.qkv._forward_pre_hooks or last.qkv._forward_hooks):
            return self._finish(self.attended(x))
        attention, mean = self.priors()
        token = self.norm(last(x.flatten(0, 1), [x.shape[:2]], F.pad(attention, (len(self.prefix), 0))))
        return torch.cat([token, self._pooled(self.norm(x), mean)], dim=1) if self.patch_mean else token

    def last(self, blocks: int) -> list[str]:
        return ["focus", *self.weights_from(max(0, len(self.blocks) - blocks))]

    def weights_from(self, start: int) -> list[str]:
        """The names of the weights that act on the tokens at `start`."""
        depth = len(self.blocks)
        second_half = (f"blocks.{depth - 1}.{layer}" for layer in ("fc", "norm2", "scale2"))
        later = ("norm.", "project.", *second_half, *(f"blocks.{place}." for place in range(start, depth)))
        return [name for name, _ in self.named_parameters() if name.startswith(later)]

    def _attended(self, first: Tensor, standard: Tensor, prior: Tensor, mean_prior: Tensor) -> Tensor:
        found = [cast(Block, self.blocks[-1]).folded_attention(first, standard, F.pad(prior, (len(self.prefix), 0)))]
        return torch.stack([*found, self._pooled(standard, mean_prior)] if self.patch_mean else found, 1)

    def _pooled(self, tokens: Tensor, prior: Tensor) -> Tensor:
        with torch.autocast(tokens.device.type, enabled=False):
            return (prior.softmax(-1).unsqueeze(-2) @ tokens[:, len(self.prefix) :]).squeeze(1)

    def _finish(self, attended: Tensor) -> Tensor:
        token = self.norm(cast(Block, self.blocks[-1]).feed_forward(attended[:, 0]))
        return torch.cat([token, attended[:, 1] * self.norm.weight + self.norm.bias], 1) if self.patch_mean else token

    def _through(self, tokens: Tensor, start: int, end: int) -> Tensor:
        x = tokens.flatten(0, 1)
        for place in range(start, end):
            x = self.blocks[place](x, [tokens.shape[:2]])
        return x.unflatten(0, tokens.shape[:2])
