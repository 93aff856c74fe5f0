"""The share of the processor's best rate of matrix products that two networks reach. The aim is 60%."""

from collections.abc import Callable
from functools import partial

import torch
from common import seconds
from plain_layers import plain_copy
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from perdure import allocator
from perdure.nets.backbones import DEFAULTS
from perdure.ops.kernels import fast_dtype, product
from sections import training
from sections.bench import Bench

BATCH = 64


def operations(work: Callable[[], object]) -> int:
    """Of the products and convolutions that are really done. The counter cannot see into the fused attention."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


def measure(bench: Bench) -> None:
    def rate(count: int, work: Callable[[], object]) -> float:
        return count / min(seconds(work) for _ in range(bench.sized(1, 4, 12))) / 1e9

    allocator.keep_freed_memory()
    dtype = fast_dtype(torch.device("cpu"), "auto")
    squares = [torch.randn(side, side, dtype=dtype) for side in bench.sized([512], [1024, 2048], [1024, 2048, 4096])]
    peak = max(rate(2 * len(x) ** 3, partial(kernel, x, x.clone())) for x in squares for kernel in (torch.mm, product))
    print(f"matrix products in {dtype}, {torch.get_num_threads()} threads: {peak:.0f} GFLOPS")

    vit, alexnet = training.new_net(DEFAULTS["image"], 224), training.new_net("alexnet", 32)
    chunk, steps = training.images(bench.sized(1, vit.backbone.chunk, vit.backbone.chunk), 224), bench.sized(1, 10, 40)
    step, direct, epoch = (
        training.epoch(net, training.examples(count * BATCH, 32), BATCH)
        for net, count in ((alexnet, 1), (plain_copy(alexnet), 1), (alexnet, steps))
    )
    for name, count, work in (
        ("ViT-S/14 features", len(chunk) * operations(partial(vit.features, chunk[:1])), partial(vit.encoder(), chunk)),
        ("AlexNet training", steps * operations(step), epoch),
        ("The same, counting the operations of direct convolutions", steps * operations(direct), epoch),
    ):
        reached = rate(count, work)
        print(f"{name}: {reached:.0f} GFLOPS, {reached / peak:.0%} of that")
