"""The parts of training an expert: they act on the moves that an adapted head holds."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from perdure.core.net import Net
from perdure.core.part import Part, Step
from perdure.nets.adapted import Adapted
from perdure.ops.kernels import autocast, fast_dtype


def adapted(net: Net) -> Adapted:
    assert isinstance(net.head, Adapted)
    return net.head


def _optimiser(step: Step) -> torch.optim.Optimizer:
    assert step.optimiser
    return step.optimiser


class Clipped(Part):
    def __init__(self, norm: float) -> None:
        super().__init__()
        self.norm = norm

    def gradient(self, step: Step) -> None:
        nn.utils.clip_grad_norm_(adapted(step.net).moves, self.norm)


class WarmUp(Part):
    """The rate rises for so many of the stage's steps. With `cosine`, it falls to zero over those that remain."""

    def __init__(self, steps: int, total: int, cosine: bool) -> None:
        super().__init__()
        self.steps, self.total, self.cosine = steps, total, cosine

    def gradient(self, step: Step) -> None:
        done, factor = round(step.done * self.total), 1.0
        if done < self.steps:
            factor = (done + 1) / self.steps
        elif self.cosine:
            factor = (1 + math.cos(math.pi * (done - self.steps) / (self.total - self.steps))) / 2
        _optimiser(step).param_groups[0]["lr"] *= factor


class DecayToZero(Part):
    """The optimiser decays the moves. This adds the decay of the pretrained weights, so that the sum goes to zero."""

    def update(self, step: Step) -> None:
        head, backbone = adapted(step.net), step.net.backbone
        moves, rate = head.named(backbone, head.moves.detach()), _optimiser(step).param_groups[0]["lr"]
        torch._foreach_sub_([*moves.values()], [*head.origin(backbone).values()], alpha=rate * step.train.weight_decay)


class SecondMoment(Part):
    """Adam's running mean of the squared gradient, as the last step left it: with no bias correction and no root."""

    values: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("values", torch.zeros(0))

    def epoch_end(self, step: Step) -> None:
        self.values = _optimiser(step).state[adapted(step.net).moves]["exp_avg_sq"]


class Hold(Part):
    """The gradient of strength / 2 * sum(importance * (moves - centre)^2).

    `Penalty` keeps values for every weight of the net, and here the backbone's never move.
    """

    def __init__(self, centre: Tensor, importance: Tensor, strength: float) -> None:
        super().__init__()
        self.centre, self.importance, self.strength = centre, importance, strength

    def gradient(self, step: Step) -> None:
        moves = adapted(step.net).moves
        assert moves.grad is not None
        moves.grad.addcmul_(moves.detach() - self.centre, self.importance, value=self.strength)


class Align(Part):
    """Replaces the loss by the features' squared distance from a teacher's, and trains the last matrix alone."""

    teacher: Tensor
    """Its moves."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("teacher", torch.zeros(0))

    def batch(self, step: Step) -> None:
        head = adapted(step.net)
        step.around.append(head.training_only([last_matrix(step.net)]))

    def loss(self, step: Step, loss: Tensor) -> Tensor:
        return F.mse_loss(step.features, features_under(step.net, step.inputs, self.teacher))


def last_matrix(net: Net) -> str:
    """The name of CLIP's projection, or of what stands nearest to it in another backbone."""
    origin = adapted(net).origin(net.backbone)
    return [*origin, *(name for name, weight in origin.items() if weight.ndim > 1)][-1]


@torch.no_grad()
def features_under(net: Net, inputs: Tensor, moves: Tensor) -> Tensor:
    with autocast(net.device, fast_dtype(net.device, net.precision)):
        return adapted(net).moved(net.backbone, inputs, moves).float()
