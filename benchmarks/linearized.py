"""Linearized training of CLIP's last blocks: perdure beside a plain float32 torch.func.jvp loop.

    python benchmarks/linearized.py --data DIR [--blocks 1]

Every side trains the same weights on the same batches of one CIFAR-100 task, and its time starts from the images. The
plain loops use open_clip's own network. The second is given a cache of the frozen blocks too, to show what is left.
"""

import argparse
import copy
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import open_clip
import torch
from torch import Tensor, nn
from torch.func import functional_call, jvp
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from perdure import allocator
from perdure.core.stage import Fit
from perdure.core.streams import stream
from perdure.core.task import Examples, Task
from perdure.datasets.catalogue import load
from perdure.engine.fit import fit
from perdure.engine.learner import Learner
from perdure.methods import registry

CLIP, CLASSES, RATE = "timm/vit_base_patch16_clip_224.openai", 10, 1e-4


class Tail(nn.Module):
    """open_clip's image tower from one block on."""

    def __init__(self, visual: Any, start: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*visual.transformer.resblocks[start:])
        self.norm, self.proj = visual.ln_post, visual.proj

    def forward(self, tokens: Tensor) -> Tensor:
        return self.norm(self.blocks(tokens)[:, 0]) @ self.proj


def ours(learner: Learner, task: Task) -> Callable[[Tensor], Tensor]:
    net = learner.net
    for stage in learner.method.plan(net, task):
        fit(stage, net, task, 0) if isinstance(stage, Fit) else stage.action(net, task)
    return net.features


def plain(
    visual: Any, learner: Learner, task: Task, options: argparse.Namespace, cached: bool
) -> Callable[[Tensor], Tensor]:
    start, normalise = len(visual.transformer.resblocks) - max(options.blocks, 1), learner.net.backbone.normalise
    tail, frozen = Tail(visual, start), nn.Sequential(*visual.transformer.resblocks[:start])
    trained = [
        name for name, _ in tail.named_parameters() if options.blocks or not {"attn", "ln_1"} & {*name.split(".")}
    ]
    origin = {name: tail.get_parameter(name).detach() for name in trained}
    moves = {name: torch.zeros_like(weight, requires_grad=True) for name, weight in origin.items()}

    def prefix(images: Tensor) -> Tensor:
        return frozen(visual._embeds(normalise(images)))

    def features(tokens: Tensor) -> Tensor:
        with sdpa_kernel(SDPBackend.MATH):
            value, change = jvp(lambda weights: functional_call(tail, weights, tokens), (origin,), (moves,))
        return value + change

    images, labels = task.train.inputs, task.train.labels
    cache = torch.cat([prefix(chunk) for chunk in images.split(4)]) if cached else None
    optimiser = torch.optim.AdamW(moves.values(), RATE, weight_decay=0)
    for epoch in range(options.epochs):
        with stream(0, 0, "expert", epoch):
            batches = torch.randperm(len(labels)).tensor_split(-(-len(labels) // options.batch))
        for rows in batches:
            scores = learner.net.head(features(prefix(images[rows]) if cache is None else cache[rows]))
            optimiser.zero_grad()
            F.cross_entropy(scores, labels[rows]).backward()
            nn.utils.clip_grad_norm_(moves.values(), 1.0)
            optimiser.step()
    return lambda images: features(prefix(images))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, help="where CIFAR-100 is; unset, it is downloaded")
    parser.add_argument("--blocks", type=int, default=1, help="as experts.blocks")
    parser.add_argument("--images", type=int, default=24)
    parser.add_argument("--batch", type=int, default=12)
    parser.add_argument("--epochs", type=int, default=10, help="by default, the paper's")
    options = parser.parse_args()
    allocator.keep_freed_memory()
    # Forward-mode derivatives cannot pass the fused path of nn.MultiheadAttention.
    torch.backends.mha.set_fastpath_enabled(False)

    train = {"epochs": options.epochs, "batch_size": options.batch, "lr": RATE, "schedule": "constant"}
    values = {"method": "cmm", "backbone": CLIP, "precision": "float32", "experts.blocks": options.blocks}
    recipe = registry.resolve(values | {f"train.{key}": value for key, value in train.items()})
    learner, data = Learner.create(recipe, "image", None, None, torch.device("cpu")), load("cifar100", options.data)
    rows = (data.train.labels < CLASSES).nonzero()[0][: options.images + 4]
    images, labels = learner.net.backbone.collate(data.train.images[rows]), torch.tensor(data.train.labels[rows]).long()
    present, labels = labels[4:].unique(return_inverse=True)
    examples = Examples(images[4:], labels)
    task = Task(0, tuple(data.classes[k] for k in present), examples, examples.take(torch.arange(0)))
    learner.method.grow(learner.net, task)
    visual = open_clip.create_model(f"hf-hub:{CLIP}").visual.eval().requires_grad_(False)
    untrained = learner.net.features(images[:4]).detach()  # which also pays for the first jvp's imports
    torch.optim.AdamW(copy.deepcopy(learner.net.head).parameters())  # and this for the first optimiser's

    sides = {
        "perdure": lambda: ours(learner, task),
        "plain loop": lambda: plain(visual, learner, task, options, cached=False),
        "plain loop with a cache": lambda: plain(visual, learner, task, options, cached=True),
    }
    print(f"{options.images} images, {options.epochs} epochs, {torch.get_num_threads()} threads")
    results: list[tuple[float, Tensor]] = []
    for name, side in sides.items():
        began, cpu = time.perf_counter(), time.process_time()
        features = side()
        seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
        results.append((seconds, features(images[:4]).detach() - untrained))
        gap = (results[-1][1] - results[0][1]).norm() / results[0][1].norm()
        print(
            f"{name}: {seconds:.1f} s ({cpu:.1f} of CPU), {seconds / results[0][0]:.2f} times perdure's. What training "
            f"did to the features of fresh images differs from perdure's by {gap:.1e} of its norm."
        )


if __name__ == "__main__":
    main()
