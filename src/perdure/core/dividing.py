"""One batch's pass through a backbone, divided by rows among the processes of a run.

Every process gets all the features, so a head, a loss and a part see the batch that they would see alone. Each then
holds the gradient through its own rows times the number of processes, and the mean of those is the batch's gradient.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from perdure.core import ranks
from perdure.core.net import BatchNorm, Encoder

FEWEST_ROWS = 2
"""For each process. A smaller batch is not divided, since a norm treats a row that is alone apart."""
_divided = False


def divided(encode: Encoder, backbone: nn.Module, inputs: Tensor) -> Tensor:
    """The whole batch's features, by a function that calls the backbone or a copy of it."""
    with _own_rows(backbone, inputs) as rows:
        return whole(encode(rows))


@contextmanager
def dividing(backbone: nn.Module, *place: str) -> Iterator[None]:
    """Inside, every call of the backbone is divided. `place` names the pass, for its dropout."""

    def take(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return call.enter_context(_own_rows(backbone, inputs[0], *place))

    def give(_: nn.Module, inputs: object, features: Tensor) -> Tensor:
        with call:
            return whole(features)

    with ExitStack() as hooks, ExitStack() as call:
        if ranks.count > 1:
            hooks.enter_context(backbone.register_forward_pre_hook(take))
            hooks.enter_context(backbone.register_forward_hook(give))
        yield


def whole(rows: Tensor) -> Tensor:
    """For whatever looks inside a backbone: a layer's rows for the whole batch, where the pass is divided."""
    return _Joined.apply(rows) if _divided else rows


@contextmanager
def _own_rows(backbone: nn.Module, batch: Tensor, *place: str) -> Iterator[Tensor]:
    global _divided
    if ranks.count == 1 or len(batch) < FEWEST_ROWS * ranks.count:
        yield batch
        return
    normalises = any(isinstance(layer, BatchNorm) for layer in backbone.modules())
    try:
        _divided = True
        with ranks.own_chance(*place), _WholeBatchNorm() if normalises else nullcontext():
            yield batch.tensor_split(ranks.count)[ranks.rank]
    finally:
        _divided = False


class _Joined(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        sizes = torch.zeros(ranks.count, dtype=torch.long)
        sizes[ranks.rank] = len(rows)
        ends = ranks.add_up_(sizes).cumsum(0).tolist()
        ctx.own = slice(ends[ranks.rank] - len(rows), ends[ranks.rank])
        joined = rows.new_zeros(ends[-1], *rows.shape[1:])
        joined[ctx.own] = rows
        return ranks.add_up_(joined)

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> Tensor:
        return slopes[0][ctx.own] * ranks.count


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: Tensor) -> Tensor:
        return ranks.add_up_(own.clone())

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> Tensor:
        return ranks.add_up_(slopes[0].clone(memory_format=torch.contiguous_format))


class _WholeBatchNorm(TorchFunctionMode):
    """torch's SyncBatchNorm needs a GPU, and would replace layers whose own classes do more than normalise."""

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Mapping | None = None
    ) -> Any:
        # torch passes a function's options on by name.
        in_common = function is F.batch_norm and kwargs and kwargs["training"]
        return (_batch_norm if in_common else function)(*args, **(kwargs or {}))


def _batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    """F.batch_norm of (rows, channels, ...), by the statistics of every process's rows."""
    variance, mean = (each.double() for each in torch.var_mean(x.float(), [0, *range(2, x.ndim)], correction=0))
    own = torch.stack([torch.ones_like(mean), mean, variance + mean.square()]) * (x.numel() // x.shape[1])
    count, total, squares = _Total.apply(own)
    mean = total / count
    variance = (squares / count - mean.square()).clamp(min=0)
    if running_mean is not None and running_var is not None:
        with torch.no_grad():
            running_mean.lerp_(mean.float(), momentum)
            running_var.lerp_((variance * count / (count - 1)).float(), momentum)
    shape = (-1, *[1] * (x.ndim - 2))
    scale = (variance + eps).rsqrt().float() * (1 if weight is None else weight)
    scaled = (x - mean.float().view(shape)) * scale.view(shape)
    return (scaled if bias is None else scaled + bias.view(shape)).to(x.dtype)
