"""A training step that several processes take together, under DistributedDataParallel."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from perdure.core import ranks
from perdure.core.dividing import dividing
from perdure.core.part import Step

Forward = Callable[[Step], Tensor]


def forward_for(optimiser: torch.optim.Optimizer) -> Forward:
    """From a step to its loss, whose backward pass leaves every process with the whole batch's gradient."""
    if ranks.count == 1:
        return Step.forward
    weights = [weight for group in optimiser.param_groups for weight in group["params"] if weight.numel()]
    together = nn.parallel.DistributedDataParallel(_Trained(weights), find_unused_parameters=True)
    # It would take a step apart, in search of tensors to move.
    return lambda step: together(lambda: _divided(step))


class _Trained(nn.Module):
    """The weights that a stage trains. Of a whole net, those that stay would be waited for in vain."""

    def __init__(self, weights: list[nn.Parameter]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(weights)
        self.unused = nn.Parameter(weights[0].new_zeros(1))
        """A backbone may have weights that no pass uses. Where it has none, torch would warn of the search for them."""

    def forward(self, loss: Callable[[], Tensor]) -> Tensor:
        return loss()


def _divided(step: Step) -> Tensor:
    step.around.append(dividing(step.net.backbone, str(step.done)))
    return step.forward()
