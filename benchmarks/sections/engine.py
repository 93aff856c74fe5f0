"""The engine beside a bare loop, on the smallest network. The target is under 5% more time."""

import statistics

import torch
from common import seconds
from torch.nn import functional as F

from perdure import allocator
from perdure.core.net import Net
from perdure.core.task import Examples
from perdure.ops.kernels import autocast, fast_dtype
from sections import training
from sections.bench import Bench

NETWORK, SIDE = "grey-mlp-100", 28


def bare(net: Net, data: Examples, batch: int) -> None:
    """The same layers, precision and optimiser."""
    optimiser = torch.optim.SGD(net.parameters(), training.RATE, fused=True)
    backbone, head, precision = net.backbone, net.head, autocast(net.device, fast_dtype(net.device, net.precision))
    for rows in torch.randperm(len(data)).split(batch):
        with precision:
            features = backbone(data.inputs[rows]).float()
        loss = F.cross_entropy(head(features), data.labels[rows])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()


def measure(bench: Bench) -> None:
    allocator.keep_freed_memory()
    steps = bench.sized(5, 100, 500)
    for batch in (10, 32, 128):
        net, data = training.new_net(NETWORK, SIDE), training.examples(steps * batch, SIDE)
        engine = training.epoch(net, data, batch)
        _, *rounds = [(seconds(bare, net, data, batch), seconds(engine)) for _ in range(bench.sized(2, 8, 22))]
        theirs, ours = (1e6 * statistics.median(side) / steps for side in zip(*rounds, strict=True))
        extra = statistics.median(second / first for first, second in rounds) - 1
        print(f"{NETWORK}, batches of {batch:>3}: bare {theirs:,.0f} us a step, engine {ours:,.0f} us, {extra:+.1%}")
