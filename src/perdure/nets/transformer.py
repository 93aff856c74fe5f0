"""One transformer block for ViTs and BERTs, on tokens packed with no padding.

The usual checkpoints are converted to it when a model is created. A stored model then opens without importing timm or
transformers, which take longer to import than torch, and does not depend on their versions.
"""

from collections.abc import Sequence

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from perdure.ops.kernels import attention, linear_gelu
from perdure.settings.spec import Spec

Runs = Sequence[tuple[int, int]]
"""How packed tokens divide into sequences: (number of sequences, their length), run after run."""
MOST_BLOCKS = 256
QUICK_GELU = 1.702


class BlockSpec(Spec):
    width: PositiveInt
    heads: PositiveInt
    hidden: PositiveInt
    eps: PositiveFloat
    norm_first: bool
    layer_scale: bool = False
    quick_gelu: bool = False
    """OpenAI's CLIP was trained with x * sigmoid(1.702 x)."""
    causal: bool = False


class Block(nn.Module):
    def __init__(self, spec: BlockSpec) -> None:
        super().__init__()
        self.spec = spec
        self.qkv = nn.Linear(spec.width, 3 * spec.width)
        self.proj = nn.Linear(spec.width, spec.width)
        self.fc1 = nn.Linear(spec.width, spec.hidden)
        self.fc2 = nn.Linear(spec.hidden, spec.width)
        self.norm1 = nn.LayerNorm(spec.width, spec.eps)
        self.norm2 = nn.LayerNorm(spec.width, spec.eps)
        self.scale1 = nn.Parameter(torch.ones(spec.width)) if spec.layer_scale else None
        self.scale2 = nn.Parameter(torch.ones(spec.width)) if spec.layer_scale else None

    def forward(self, x: Tensor, runs: Runs, first_only: Tensor | None = None) -> Tensor:
        """(tokens, width) to the same.

        To get only each first token, as (sequences, width), give the (length,) numbers to add to its attention scores.
        """
        mixed = self._attend(self.qkv(self.norm1(x) if self.spec.norm_first else x), runs, first_only)
        if first_only is not None:
            x = torch.cat([run[:, 0] for run in sequences(x, runs)])
        return self.feed_forward(_add(x, self.proj(mixed), self.scale1))

    def folded_attention(self, first: Tensor, standard: Tensor, added: Tensor) -> Tensor:
        """Each (sequences, width) first token after the attention, in a block whose norms come first.

        `standard` has all the (sequences, length, width) tokens, standardised. `added` goes on their scores.

        With one query, the key weights can be applied to it and the value weights after the mixing, instead of both to
        every token. The norm's scale and shift go the same way. In ViT-B/16 that is a thirtieth of the products.
        """
        heads, scale, shift = self.spec.heads, self.norm1.weight, self.norm1.bias
        (queries, keys, values), biases = self.qkv.weight.chunk(3), self.qkv.bias.chunk(3)
        query = F.linear(standard[:, 0] * scale + shift, queries, biases[0]).unflatten(1, (heads, -1))
        # The key's bias and the shift add the same to every token's score, so the softmax removes them.
        sought = (query.transpose(0, 1) @ keys.unflatten(0, (heads, -1))).transpose(0, 1)
        shares = (sought * (scale * query.shape[-1] ** -0.5) @ standard.mT + added.unsqueeze(-2)).softmax(-1)
        found = (shares @ standard * scale + shift).transpose(0, 1)
        mixed = (found @ values.unflatten(0, (heads, -1)).mT).transpose(0, 1).flatten(1)
        return _add(first, self.proj(mixed + biases[2]), self.scale1)

    def feed_forward(self, x: Tensor) -> Tensor:
        """The block's second half."""
        if self.spec.norm_first:
            return _add(x, self._feed(self.norm2(x)), self.scale2)
        x = self.norm1(x)
        return self.norm2(_add(x, self._feed(x), self.scale2))

    def _feed(self, x: Tensor) -> Tensor:
        if not self.spec.quick_gelu:
            return self.fc2(linear_gelu(self.fc1, x))
        hidden = self.fc1(x)
        return self.fc2(hidden * (QUICK_GELU * hidden).sigmoid())

    def _attend(self, qkv: Tensor, runs: Runs, first_only: Tensor | None) -> Tensor:
        mixed = []
        for run in sequences(qkv, runs):
            query, key, value = run.unflatten(2, (3, self.spec.heads, -1)).permute(2, 0, 3, 1, 4)
            if self.spec.causal:
                output = F.scaled_dot_product_attention(query, key, value, is_causal=True)
            elif first_only is None:
                output = attention(query, key, value)
            else:
                output = (query[:, :, :1] @ key.mT * query.shape[-1] ** -0.5 + first_only).softmax(-1) @ value
            mixed.append(output.transpose(1, 2).reshape(-1, self.spec.width))
        return mixed[0] if len(mixed) == 1 else torch.cat(mixed)


def sequences(tokens: Tensor, runs: Runs) -> list[Tensor]:
    """Packed (tokens, width) as one (sequences, length, width) view for each run."""
    pieces = tokens.split([count * length for count, length in runs])
    return [piece.unflatten(0, run) for piece, run in zip(pieces, runs, strict=True)]


def _add(stream: Tensor, branch: Tensor, scale: Tensor | None) -> Tensor:
    """The residual stream stays float32, so that rounding does not pile up over the blocks."""
    return stream + branch if scale is None else torch.addcmul(stream, branch, scale)
