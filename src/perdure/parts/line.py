"""The line between two models: moving to a point on it, and recording the losses along it."""

import torch

from perdure.auditing.runs import Merge
from perdure.core.method import Method
from perdure.core.net import Net
from perdure.core.state import assign, floats
from perdure.core.task import Examples, Task
from perdure.ops.merging import Weights, between, nearest_share

POINTS = [step / 10 for step in range(11)]
MEASURED = 256
"""Examples of the new task, and of the old ones together."""


def merge(method: Method, net: Net, task: Task, stable: Weights, share: float | Weights, rule: str) -> None:
    """Replace the net, which is the plastic model, by stable + share * (plastic - stable)."""
    plastic = {name: tensor.clone() for name, tensor in floats(net).items()}
    coefficient = share if isinstance(share, float) else _mean(share, stable, plastic)
    new_losses, old_losses = [], []
    if task.everything is not None:
        new, old = task.train.sample(MEASURED), _old_examples(task, task.everything)
        for point in POINTS:
            assign(net, between(stable, plastic, point))
            new_losses.append(net.loss(new, task.heads))
            old_losses.append(task.index * sum(net.loss(each, task.heads) for each in old) / len(old))
    assign(net, between(stable, plastic, share))
    line = POINTS if torch.tensor(new_losses + old_losses).isfinite().all() and new_losses else []
    method.inside.merge = Merge(
        rule=rule,
        coefficient=coefficient,
        line=line,
        new_loss=new_losses[: len(line)],
        old_loss=old_losses[: len(line)],
    )
    method.choices = [
        f"the model {coefficient:.0%} of the way from the stable one to the plastic one, by the rule {rule}"
    ]


def _mean(shares: Weights, stable: Weights, plastic: Weights) -> float:
    """The point of the line that lies nearest to a merge with a share for each weight."""
    return nearest_share(shares, {name: plastic[name] - x for name, x in between(stable, plastic, 0.0).items()})


def _old_examples(task: Task, everything: Examples) -> list[Examples]:
    """A sample of the earlier tasks. They come apart where the batch's statistics or the task's view matter."""
    old = everything.take(torch.arange(len(everything) - len(task.train)))
    if task.heads is None:
        return [old.sample(MEASURED)]
    owners, each = task.heads.cpu()[old.labels], max(MEASURED // task.index, 64)
    return [old.take((owners == index).nonzero()[:, 0]).sample(each) for index in range(task.index)]
