"""A head that holds how far the backbone's weights have moved. The backbone itself stays as it was pretrained."""

import math
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, jvp
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from perdure.core.net import Head
from perdure.core.regrouping import Regrouping
from perdure.errors import PerdureError
from perdure.nets.vision import Vit, is_tokens

Network = Callable[[dict[str, Tensor], Tensor], Tensor]
"""From some weights and a batch of inputs to features."""
IMAGES_AT_ONCE = 32
"""In one block. The more blocks are trained, the fewer."""
STEP = 0.01
"""A central difference's error grows with the square of this, and its rounding with the inverse."""


class Adapted(Head):
    """Scores by the cosine with a fixed row for each class, on the features of the backbone with its weights moved.

    Linearized, those are f(x; w) + J(x; w) moves, for the pretrained w. So `moves` means nothing without this head,
    and every version of a model shares one backbone file.
    """

    rows: Tensor
    scale: Tensor

    def __init__(self, width: int, blocks: int | None, linearized: bool) -> None:
        super().__init__()
        self.blocks, self.linearized = blocks, linearized
        self.moves = nn.Parameter(torch.zeros(0))
        """The task vector: the moves of all the trained weights, end to end."""
        self.register_buffer("rows", torch.zeros(0, width))
        self.register_buffer("scale", torch.ones(()))
        self._names: list[str] = []
        self._only: Collection[str] | None = None

    def grow(self, classes: int) -> None:
        self.rows = F.pad(self.rows, (0, 0, 0, classes - len(self.rows)))

    def regroup(self, regrouping: Regrouping) -> None:
        self.rows = regrouping.weights(self.rows)

    def forward(self, features: Tensor) -> Tensor:
        return self.scale * F.normalize(features) @ self.rows.T

    def start(self, backbone: nn.Module) -> int | None:
        """Where training starts, as `Vit.tokens` takes it. None if the whole backbone is trained."""
        if self.blocks is None or not isinstance(backbone, Vit):
            return None
        return max(len(backbone.blocks) - self.blocks, 0)

    def origin(self, backbone: Any) -> dict[str, Tensor]:
        """The pretrained values of the weights that are trained."""
        if not self._names:
            start, free = self.start(backbone), (name for name, x in backbone.named_parameters() if x.requires_grad)
            self._names = list(free) if start is None else backbone.weights_from(start)
        return {name: backbone.get_parameter(name).detach() for name in self._names}

    def named(self, backbone: nn.Module, vector: Tensor) -> dict[str, Tensor]:
        """Views of a vector that is laid out as `moves` is."""
        return _views(self.origin(backbone), vector)

    def weights(self, backbone: nn.Module) -> dict[str, Tensor]:
        """The trained weights, once moved."""
        origin = self.origin(backbone)
        return {name: origin[name] + x for name, x in _views(origin, self.moves.detach()).items()}

    def chunk(self, backbone: Any) -> int:
        """How many inputs to take at a time, once they are past the frozen blocks."""
        return backbone.chunk if self.start(backbone) is None else math.ceil(IMAGES_AT_ONCE / (self.blocks or 1 / 8))

    @contextmanager
    def training_only(self, names: Collection[str]) -> Iterator[None]:
        """The other weights' moves get a zero gradient from what is read inside."""
        self._only = names
        try:
            yield
        finally:
            self._only = None

    def read(self, backbone: nn.Module, inputs: Tensor, view: int | None = None) -> Tensor:
        return self.moved(backbone, inputs, self.moves)

    def moved(self, backbone: Any, inputs: Tensor, moves: Tensor) -> Tensor:
        """The features under these moves. A ViT's inputs may be the tokens that enter its first trained block."""
        origin, start = self.origin(backbone), self.start(backbone)
        if start is not None and not is_tokens(inputs):
            with torch.no_grad():
                inputs = backbone.tokens(inputs, start)

        def network(weights: dict[str, Tensor], batch: Tensor) -> Tensor:
            if start is None:
                return functional_call(backbone, weights, (batch,))
            return functional_call(backbone, weights, (batch, start), tie_weights=False)  # a ViT has none to look for

        trained = [name for name in origin if name in (self._only or origin)]
        if self.linearized and torch.compiler.is_exporting():
            return _by_differences(network, origin, moves, inputs)
        if self.linearized:
            return _Linearized.apply(moves, network, origin, trained, inputs.split(self.chunk(backbone)))
        steps = {name: x if name in trained else x.detach() for name, x in _views(origin, moves).items()}
        return network({name: origin[name] + step for name, step in steps.items()}, inputs)


def joined(tensors: Mapping[str, Tensor]) -> Tensor:
    """The inverse of `Adapted.named`."""
    return torch.cat([tensor.flatten() for tensor in tensors.values()])


def _views(like: Mapping[str, Tensor], vector: Tensor) -> dict[str, Tensor]:
    pieces = vector.split([weight.numel() for weight in like.values()])
    return {name: piece.view(weight.shape) for (name, weight), piece in zip(like.items(), pieces, strict=True)}


def _expansion(network: Network, origin: dict[str, Tensor], moves: Tensor, inputs: Tensor) -> Tensor:
    try:
        # The fused attention kernels have no forward-mode derivative.
        with sdpa_kernel(SDPBackend.MATH), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`torch.jit.script`")  # which torch's first jvp calls by itself
            plain, change = jvp(lambda weights: network(weights, inputs), (origin,), (_views(origin, moves),))[:2]
    except NotImplementedError as error:
        cause = str(error).partition("\n")[0]
        raise PerdureError(
            f"This backbone cannot be linearized: {cause} Choose another, or set experts.linearized=false."
        ) from error
    return plain.to(moves.dtype) + change


def _by_differences(network: Network, origin: dict[str, Tensor], moves: Tensor, inputs: Tensor) -> Tensor:
    """For an export, where forward mode would fix the batch's size: a central difference stands for J moves."""
    steps = _views(origin, STEP * moves)
    ahead, behind = (network({name: x + sign * steps[name] for name, x in origin.items()}, inputs) for sign in (1, -1))
    return network(origin, inputs) + (ahead - behind) / (2 * STEP)


class _Linearized(torch.autograd.Function):
    """f + J moves. Its gradient J' slope is a plain backward pass at the pretrained weights.

    So no graph runs through the forward-mode pass, and memory is that of one chunk whatever the batch.
    """

    @staticmethod
    def forward(
        ctx: Any, moves: Tensor, network: Network, origin: dict[str, Tensor], trained: list[str], chunks: list[Tensor]
    ) -> Tensor:
        device = moves.device.type
        ctx.autocast = torch.autocast(device, torch.bfloat16, enabled=torch.is_autocast_enabled(device))
        ctx.problem = network, origin, trained, chunks
        return torch.cat([_expansion(network, origin, moves.detach(), chunk) for chunk in chunks])

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor | None, ...]:
        (network, origin, trained, chunks), (slope,) = ctx.problem, slopes
        total = slope.new_zeros(sum(weight.numel() for weight in origin.values()))
        leaves, sums = {name: origin[name].detach().requires_grad_() for name in trained}, _views(origin, total)
        for chunk, part in zip(chunks, slope.split([len(chunk) for chunk in chunks]), strict=True):
            with torch.enable_grad(), ctx.autocast:
                features = network(origin | leaves, chunk).to(slope.dtype)
            found = torch.autograd.grad(features, list(leaves.values()), part, materialize_grads=True)
            torch._foreach_add_([sums[name] for name in trained], found)
        return total, None, None, None, None
