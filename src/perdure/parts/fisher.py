"""The one routine for the diagonal of the Fisher information. It changes no weight, buffer, gradient or mode."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from perdure import progress
from perdure.core.net import Net
from perdure.core.task import Examples
from perdure.nets.heads import Linear
from perdure.settings.spec import FIXED, Section

Estimator = Literal["sampled", "exact", "empirical", "predicted", "batch-empirical", "batch-predicted"]
LAYERS = (nn.Linear, nn.Conv2d, nn.BatchNorm2d, Linear)


class FisherSpec(Section):
    section = "fisher"
    estimator: Estimator = Field(
        default="sampled",
        description="Whose gradients are squared. sampled: a label drawn from the model. exact: every label, by its "
        "probability. empirical: the true label. predicted: the likeliest. batch-empirical and batch-predicted square "
        "a whole batch's mean gradient, so their scale depends on train.batch_size.",
        json_schema_extra=FIXED,
    )
    examples: int | None = Field(default=1024, ge=1, description="A random sample of so many; unset, all of them.")


def fisher(net: Net, examples: Examples, estimator: Estimator, batch_size: int, heads: Tensor | None = None) -> Tensor:
    """The mean squared gradient of the log-likelihood, as one vector over `net.parameters()`. `heads` is the task's."""
    weights = [weight for weight in net.parameters() if weight.requires_grad]
    totals = {weight: torch.zeros_like(weight) for weight in net.parameters()}
    whole = estimator.startswith("batch")
    by_layer = not whole and net.backbone.plain_layers and type(net.head) is Linear
    with _measuring(net), _recording(net, by_layer) as calls, progress.bar("Fisher", len(examples)) as advance:
        for rows in torch.arange(len(examples)).split(batch_size if whole or by_layer else 1):
            calls.clear()
            labels, scores = examples.labels[rows].to(net.device), net(examples.inputs[rows].to(net.device))
            contest = scores if heads is None else scores.masked_fill(heads != heads[labels, None], -torch.inf)
            for slope in _slopes(contest.detach(), labels, estimator):
                if by_layer:
                    outputs = torch.autograd.grad(scores, [edge for *_, edge in calls], slope, retain_graph=True)
                    for (layer, inputs, _), output in zip(calls, outputs, strict=True):
                        for weight, squares in zip(layer.parameters(), _squares(layer, inputs, output), strict=False):
                            totals[weight] += squares.view_as(weight)
                    continue
                gradients = torch.autograd.grad(scores, weights, slope, retain_graph=True, materialize_grads=True)
                for weight, gradient in zip(weights, gradients, strict=True):
                    totals[weight].addcmul_(gradient, gradient, value=1 / len(rows))
            advance(len(rows))
    return torch.cat([total.flatten() for total in totals.values()]) / max(len(examples), 1)


def _slopes(scores: Tensor, labels: Tensor, estimator: Estimator) -> Iterator[Tensor]:
    """(batch, classes) gradients of the loss at the scores, whose squares are to be summed."""
    probabilities = scores.softmax(1)
    one_hot = torch.eye(scores.shape[1], device=scores.device)
    if estimator == "exact":
        yield from ((probabilities - row) * (probabilities @ row).sqrt()[:, None] for row in one_hot)
    elif estimator == "sampled":
        yield probabilities - one_hot[probabilities.nan_to_num(1.0).multinomial(1)[:, 0]]
    else:
        yield probabilities - one_hot[labels if estimator.endswith("empirical") else scores.argmax(1)]


@torch.no_grad()
def _squares(layer: nn.Module, inputs: Tensor, outputs: Tensor) -> Sequence[Tensor]:
    """The sums over a batch of each example's squared gradient, for the weight and for the bias."""
    inputs, outputs = inputs.float(), outputs.float()
    if isinstance(layer, nn.Conv2d):
        patches = F.unfold(inputs, layer.kernel_size, layer.dilation, layer.padding, layer.stride)  # type: ignore[arg-type]
        return (outputs.flatten(2) @ patches.mT).square_().sum(0), outputs.sum((2, 3)).square_().sum(0)
    if isinstance(layer, nn.BatchNorm2d):
        standard = F.batch_norm(inputs, layer.running_mean, layer.running_var, eps=layer.eps)
        return [each.sum((2, 3)).square_().sum(0) for each in (outputs * standard, outputs)]
    return outputs.square().T @ inputs.square(), outputs.square().sum(0)


@contextmanager
def _recording(net: Net, wanted: bool) -> Iterator[list[tuple[nn.Module, Tensor, torch.autograd.graph.GradientEdge]]]:
    """Each layer's input, and the place of its output in the graph, which stays put when a ReLU overwrites it."""
    calls: list[tuple[nn.Module, Tensor, torch.autograd.graph.GradientEdge]] = []

    def record(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        calls.append((layer, inputs[0], torch.autograd.graph.get_gradient_edge(output)))

    with ExitStack() as hooks:
        for layer in net.modules():
            if wanted and isinstance(layer, LAYERS):
                hooks.enter_context(layer.register_forward_hook(record))
        yield calls


@contextmanager
def _measuring(net: Net) -> Iterator[None]:
    """In evaluation mode an example's loss does not depend on the others in its batch."""
    modes = {module: module.training for module in net.modules()}
    net.eval()
    try:
        with torch.enable_grad():
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode
