"""A backbone's inner feature maps: where they are, and a way to collect them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from perdure.core.dividing import whole
from perdure.core.net import Backbone, Net
from perdure.nets.scratch import Scratch
from perdure.nets.vision import ImageBackbone, Vit

MOST_TAPS = 4


def taps(net: Net) -> list[str]:
    """The layers that end each resolution of a convolutional network, or evenly spaced blocks of a ViT."""
    backbone = net.backbone
    if isinstance(backbone, Scratch) and backbone.taps:
        return backbone.taps
    if isinstance(backbone, Vit):
        # The last block computes the class token alone.
        last = len(backbone.blocks) - 2
        return [f"blocks.{index}" for index in range(last, -1, -max(1, (last + 2) // MOST_TAPS))][:MOST_TAPS][::-1]
    return _resolutions(net, backbone) if isinstance(backbone, ImageBackbone) else []


def _resolutions(net: Net, backbone: ImageBackbone) -> list[str]:
    sides: dict[str, torch.Size] = {}
    convolved = set()

    def note(name: str, layer: nn.Module, inputs: object, output: object) -> None:
        sides.pop(name, None)
        if isinstance(output, Tensor) and output.ndim == 4 and output.shape[2:].numel() > 1:
            sides[name] = output.shape[2:]
            if isinstance(layer, nn.Conv2d):
                convolved.add(sides[name])

    with ExitStack() as stack, net.measuring(), torch.no_grad():
        for name, layer in backbone.named_modules():
            stack.enter_context(layer.register_forward_hook(partial(note, name)))
        backbone(torch.zeros(2, 3, backbone.pixels.size, backbone.pixels.size, dtype=torch.uint8, device=net.device))
    return list({side: name for name, side in sides.items() if side in convolved}.values())[-MOST_TAPS:]


@contextmanager
def collecting(backbone: Backbone, names: Sequence[str], maps: dict[str, Tensor]) -> Iterator[None]:
    """Inside, a forward pass leaves these layers' outputs in `maps`."""

    def keep(name: str, layer: nn.Module, inputs: object, output: Tensor) -> None:
        maps[name] = whole(output)

    with ExitStack() as stack:
        for name in names:
            stack.enter_context(backbone.get_submodule(name).register_forward_hook(partial(keep, name)))
        yield


def as_map(backbone: Backbone, output: Tensor) -> Tensor:
    """What a tap gave, or its gradient, as (batch, channels, height, width)."""
    if not isinstance(backbone, Vit):
        return output
    patches = output.unflatten(0, (-1, len(backbone.prefix) + len(backbone.positions)))[:, len(backbone.prefix) :]
    return patches.unflatten(1, (backbone.pixels.size // backbone.patch, -1)).permute(0, 3, 1, 2)
