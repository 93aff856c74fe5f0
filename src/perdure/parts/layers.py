"""The layers that can be projected, and what passes through them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from perdure import progress
from perdure.core import ranks
from perdure.core.net import Net
from perdure.core.task import Examples, Task, contest
from perdure.errors import DivergedError
from perdure.ops.kernels import product

Layers = dict[str, nn.Module]
"""By their names in the net."""
Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d
FORWARDS = {kind.forward for kind in (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)}
HEAD = "head"


def projectable(net: Net, task: Task) -> Layers:
    """Layers that multiply their input by a weight of their own. The head is one, unless each task has its own."""
    uses = Counter(weight for module in net.modules() for weight in module.parameters(recurse=False))
    layers: Layers = {
        name: layer
        for name, layer in net.backbone.named_modules(prefix="backbone")
        if type(layer).forward in FORWARDS and uses[layer.weight] == 1 and layer.weight.requires_grad
    }
    return layers | ({HEAD: net.head} if task.heads is None else {})


def width(layer: nn.Module) -> int:
    weight = layer.weight  # inside one of TRGP's views it is no parameter
    assert isinstance(weight, Tensor)
    return weight.shape[1:].numel()


def by_layer[T](values: Sequence[T], layers: Layers) -> dict[str, T]:
    """A setting that lists a value for each layer in turn. Its last serves the rest."""
    return {name: values[min(place, len(values) - 1)] for place, name in enumerate(layers)}


def rows(layer: nn.Module, inputs: Tensor) -> Tensor:
    """Every (d,) vector that the layer's weight, as (outputs, d), multiplies. A convolution's groups share them."""
    if isinstance(layer, Convolution):
        mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
        inputs = F.pad(inputs, layer._reversed_padding_repeated_twice, mode)
        for axis, (size, stride, gap) in enumerate(
            zip(layer.kernel_size, layer.stride, layer.dilation, strict=True), 2
        ):
            inputs = inputs.unfold(axis, gap * (size - 1) + 1, stride)[..., ::gap]
        inputs = inputs.movedim(1, 1 + len(layer.kernel_size))
    return inputs.reshape(-1, width(layer)).float()


@contextmanager
def watching(layers: Layers, see: Callable[[str, Tensor], None]) -> Iterator[None]:
    """Inside, `see` gets a layer's name and its input, whenever it is called."""

    def hook(name: str, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        with torch.no_grad(), torch.autocast(inputs[0].device.type, enabled=False):
            see(name, inputs[0].detach())

    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_pre_hook(partial(hook, name)))
        yield


@torch.no_grad()
def grams(net: Net, examples: Examples, layers: Layers, counts: Sequence[int] = ()) -> dict[str, Tensor]:
    """Each called layer's float64 Gram matrix, over all the examples or over its own count of the first ones."""
    found: dict[str, Tensor] = {}
    most = by_layer(counts or [len(examples)], layers)

    def see(name: str, inputs: Tensor) -> None:
        room = most[name] - int(batch[0])
        # Where tokens are packed, an input has no one row to cut at.
        if room > 0:
            across = rows(layers[name], inputs[:room] if len(inputs) == len(batch) else inputs).T.contiguous()
            found[name] = product(across, across).double().add_(found.get(name, 0))

    with net.measuring(), watching(layers, see), progress.bar("Measuring inputs", len(examples)) as advance:
        for place, batch in enumerate(net.chunks(len(examples))):
            if ranks.is_mine(place):
                net(examples.inputs[batch].to(net.device))
            advance(len(batch))
    found = ranks.added_up(found, net.device)
    return _finite({name: found[name] for name in layers if name in found})


def gradients(net: Net, examples: Examples, layers: Layers, heads: Tensor | None) -> dict[str, Tensor]:
    """Each called layer's (outputs, d) gradient of the examples' mean cross-entropy."""
    weights = [layer.get_parameter("weight") for layer in layers.values()]
    totals, called = [torch.zeros_like(weight) for weight in weights], set()
    with net.measuring(), torch.enable_grad(), watching(layers, lambda name, _: called.add(name)):
        for batch in net.chunks(len(examples)) if weights else ():
            labels, scores = examples.labels[batch].to(net.device), net(examples.inputs[batch].to(net.device))
            loss = F.cross_entropy(contest(scores, labels, heads), labels, reduction="sum") / len(examples)
            torch._foreach_add_(totals, torch.autograd.grad(loss, weights, materialize_grads=True))
    return _finite({name: total.flatten(1) for name, total in zip(layers, totals, strict=True) if name in called})


def _finite(found: dict[str, Tensor]) -> dict[str, Tensor]:
    for name, tensor in found.items():
        if not tensor.isfinite().all():
            raise DivergedError(
                f"What reaches the layer {name} is not finite. Scale the inputs down, or lower train.lr."
            )
    return found
