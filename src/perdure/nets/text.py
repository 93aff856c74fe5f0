"""Text backbones: the built-in BERT, and any other encoder of the transformers library."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from tokenizers import Encoding, Tokenizer
from torch import Tensor, nn
from torch.nn import functional as F

from perdure.core.net import Backbone
from perdure.core.state import as_bytes
from perdure.core.task import PAD
from perdure.errors import PerdureError
from perdure.nets.transformer import MOST_BLOCKS, Block, BlockSpec, sequences
from perdure.settings.spec import Intake, Spec

TOKENS_AT_ONCE = 2048
MOST_ADDED_TOKENS = 8
"""That a tokenizer puts around a text."""
CHARACTERS_PER_TOKEN = 32
"""Far above any language's average, so cutting a text to this many characters a token changes no result."""


def padded(rows: Sequence[Sequence[int]]) -> Tensor:
    """Rows of any length as one int32 (batch, longest) tensor, filled out with PAD."""
    batch = np.full((len(rows), max(map(len, rows), default=0)), PAD, np.int32)
    for slot, row in zip(batch, rows, strict=True):
        slot[: len(row)] = row
    return torch.from_numpy(batch)


class Dense(Spec):
    """A layer that some sentence encoders and classifiers apply after pooling."""

    width: PositiveInt
    tanh: bool
    rectifier: Literal["relu", "gelu"] | None = None
    norm: PositiveFloat | None = None
    """The epsilon of a final layer norm, which has no scale or shift."""


class Tokens(Spec):
    """How a text becomes tokens, and its tokens one feature."""

    most: PositiveInt
    pooling: Literal["mean", "first", "last", "max"]
    prompt: str = ""
    dense: tuple[Dense, ...] = ()


class TextBackbone(Backbone):
    """Takes padded token ids. Texts of equal length are encoded together, so no work goes into padding."""

    chunk = 2048
    vocabulary: Tensor
    """The tokenizer's JSON, as bytes, so that it is stored with the weights."""

    def __init__(self, tokens: Tokens, width: int) -> None:
        """`width` is that of a token's state."""
        super().__init__()
        self.tokens, self.width = tokens, width
        self.dense = nn.ModuleList()
        for layer in tokens.dense:
            self.dense.append(nn.Linear(self.width, layer.width))
            self.width = layer.width
        self.intake = Intake(kind="text", size=tokens.most * CHARACTERS_PER_TOKEN)
        self.register_buffer("vocabulary", torch.empty(0, dtype=torch.uint8))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        try:
            tokenizer = Tokenizer.from_buffer(as_bytes(self.vocabulary))
        except Exception as error:  # The tokenizers library raises the base class.
            raise PerdureError(f"The backbone's tokenizer cannot be read: {error}") from error
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.tokens.most)
        return tokenizer

    def __getstate__(self) -> dict[str, Any]:
        # Copying a tokenizer takes longer than encoding a text, and a copy of the backbone seldom needs it.
        return {name: value for name, value in super().__getstate__().items() if name != "tokenizer"}

    @property
    def reach(self) -> str:
        return f"{self.tokens.most} tokens"

    def cuts(self, texts: Sequence[str]) -> int:
        # No ASCII character makes more than one token, so most texts need not be tokenized a second time.
        room = self.tokens.most - len(self.tokens.prompt.encode()) - MOST_ADDED_TOKENS
        doubtful = [text for text in texts if len(text) > room or not text.isascii()]
        return sum(bool(encoding.overflowing) for encoding in self._encodings(doubtful))

    def collate(self, items: Sequence[str]) -> Tensor:
        return padded([encoding.ids or [0] for encoding in self._encodings(items)])

    def _encodings(self, texts: Sequence[str]) -> list[Encoding]:
        return self.tokenizer.encode_batch_fast([self.tokens.prompt + text for text in texts])

    def forward(self, ids: Tensor) -> Tensor:
        lengths, order = (ids != PAD).sum(1).sort(stable=True)
        pieces = (lengths.cumsum(0) // TOKENS_AT_ONCE).unique_consecutive(return_counts=True)[1].tolist()
        pooled = []
        for rows, piece in zip(order.split(pieces), lengths.split(pieces), strict=True):
            distinct, counts = (part.tolist() for part in piece.unique_consecutive(return_counts=True))
            runs = [ids[run, :length].long() for run, length in zip(rows.split(counts), distinct, strict=True)]
            pooled += [self._pool(states.float()) for states in self.states(runs)]
        return self.projected(torch.cat(pooled)[order.argsort()])

    def projected(self, features: Tensor) -> Tensor:
        """From pooled states."""
        for spec, layer in zip(self.tokens.dense, self.dense, strict=True):
            features = layer(features).tanh() if spec.tanh else layer(features)
            features = getattr(F, spec.rectifier)(features) if spec.rectifier else features
            features = F.layer_norm(features, (spec.width,), eps=spec.norm) if spec.norm else features
        return features

    @abstractmethod
    def states(self, runs: list[Tensor]) -> list[Tensor]:
        """(texts, length, width) token states for each run of (texts, length) ids."""

    def _pool(self, states: Tensor) -> Tensor:
        match self.tokens.pooling:
            case "mean":
                return states.mean(1)
            case "max":
                return states.amax(1)
            case end:
                return states[:, 0 if end == "first" else -1].clone()


class BertSpec(Spec):
    family: Literal["bert"] = "bert"
    tokens: Tokens
    block: BlockSpec
    depth: int = Field(gt=0, le=MOST_BLOCKS)


class Bert(TextBackbone):
    def __init__(self, spec: BertSpec) -> None:
        super().__init__(spec.tokens, spec.block.width)
        self.words = nn.Parameter(torch.empty(0, spec.block.width))
        self.positions = nn.Parameter(torch.empty(spec.tokens.most, spec.block.width))
        self.norm_in = nn.LayerNorm(spec.block.width, spec.block.eps)
        self.blocks = nn.ModuleList(Block(spec.block) for _ in range(spec.depth))

    def states(self, runs: list[Tensor]) -> list[Tensor]:
        # oneDNN compiles a kernel for every new shape, so one-token fillers round the count up to a few sizes.
        filler = -sum(run.numel() for run in runs) % 32
        runs = [*runs, runs[0].new_zeros(filler, 1)] if filler else runs
        shapes = [(run.shape[0], run.shape[1]) for run in runs]
        ids = torch.cat([run.flatten() for run in runs])
        places = torch.cat([torch.arange(length).repeat(count) for count, length in shapes]).to(ids.device)
        x = self.norm_in(F.embedding(ids, self.words) + F.embedding(places, self.positions))
        for block in self.blocks:
            x = block(x, shapes)
        return sequences(x, shapes)[: -1 if filler else None]


class HubTextSpec(Spec):
    family: Literal["hub-text"] = "hub-text"
    tokens: Tokens
    width: int
    config: dict[str, Any]


class HubText(TextBackbone):
    """A text encoder of the transformers library."""

    def __init__(self, spec: HubTextSpec) -> None:
        from perdure.nets.hub import TEXT_MODELS, blank_model

        super().__init__(spec.tokens, spec.width)
        self.model = blank_model(spec.config, TEXT_MODELS)
        # The first DeBERTa masks its attention with a number that bfloat16 cannot hold.
        self.mixed_precision = spec.config["model_type"] != "deberta"

    def states(self, runs: list[Tensor]) -> list[Tensor]:
        return [self.model(input_ids=run, attention_mask=torch.ones_like(run)).last_hidden_state for run in runs]
