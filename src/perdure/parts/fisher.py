"""The one routine for the diagonal of the Fisher information. It changes no weight, buffer, gradient or mode."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from perdure import progress
from perdure.core import ranks
from perdure.core.net import BatchNorm, Net
from perdure.core.task import Examples, contest
from perdure.nets.heads import Linear
from perdure.parts.penalty import by_weight
from perdure.settings.spec import FIXED, Section

Estimator = Literal["sampled", "exact", "empirical", "predicted", "batch-empirical", "batch-predicted"]
LAYERS = (nn.Linear, nn.Conv2d, BatchNorm, Linear)
STATISTICS_FROM = 256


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


def fisher_by_name(
    net: Net, examples: Examples, estimator: Estimator, batch_size: int, heads: Tensor | None, dropout: bool = False
) -> dict[str, Tensor]:
    """As `fisher`, by the weights' names. It is empty unless every value is finite."""
    values, named = fisher(net, examples, estimator, batch_size, heads, dropout), dict(net.named_parameters())
    if not values.isfinite().all():
        progress.note("This task's Fisher information is not finite, so it is left out and protects nothing.")
        return {}
    return dict(zip(named, by_weight(values, list(named.values())), strict=True))


def fisher(
    net: Net,
    examples: Examples,
    estimator: Estimator,
    batch_size: int,
    heads: Tensor | None = None,
    dropout: bool = False,
    only: Sequence[nn.Parameter] = (),
) -> Tensor:
    """The mean squared gradient of the log-likelihood, as one vector over `only`, or else over `net.parameters()`.

    `heads` is the task's.
    """
    totals = {weight: torch.zeros_like(weight) for weight in only or net.parameters()}
    weights = [weight for weight in totals if weight.requires_grad]
    whole = estimator.startswith("batch")
    by_layer = not (whole or only) and net.backbone.plain_layers and type(net.head) is Linear
    with (
        net.measuring(dropout),
        torch.enable_grad(),
        nullcontext() if whole else _fixed_statistics(net, examples),
        _recording(net, by_layer) as calls,
        progress.bar("Fisher", len(examples)) as advance,
    ):
        for place, rows in enumerate(torch.arange(len(examples)).split(batch_size if whole or by_layer else 1)):
            calls.clear()
            advance(len(rows))
            if not ranks.is_mine(place):
                if estimator == "sampled":  # so that each batch draws the labels that it would in one process
                    torch.ones(len(rows), len(net.classes), device=net.device).multinomial(1)
                continue
            with ranks.own_chance(place):
                labels, scores = examples.labels[rows].to(net.device), net(examples.inputs[rows].to(net.device))
            for slope in _slopes(contest(scores.detach(), labels, heads), labels, estimator):
                if by_layer:
                    outputs = torch.autograd.grad(scores, [edge for *_, edge in calls], slope, retain_graph=True)
                    for (layer, inputs, _), output in zip(calls, outputs, strict=True):
                        for weight, squares in zip(layer.parameters(), _squares(layer, inputs, output), strict=False):
                            totals[weight] += squares.view_as(weight)
                    continue
                gradients = torch.autograd.grad(scores, weights, slope, retain_graph=True, materialize_grads=True)
                for weight, gradient in zip(weights, gradients, strict=True):
                    totals[weight].addcmul_(gradient, gradient, value=1 / len(rows))
    return ranks.add_up_(torch.cat([total.flatten() for total in totals.values()])) / max(len(examples), 1)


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
    if isinstance(layer, BatchNorm):
        standard = F.batch_norm(inputs, layer.running_mean, layer.running_var, eps=layer.eps)
        return [each.reshape(*each.shape[:2], -1).sum(2).square_().sum(0) for each in (outputs * standard, outputs)]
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
def _fixed_statistics(net: Net, examples: Examples) -> Iterator[None]:
    """Where a layer normalises by its batch, an example has a gradient of its own only once the statistics are held."""
    layers = [layer for layer in net.modules() if isinstance(layer, BatchNorm) and layer.running_mean is None]

    def hold(layer: BatchNorm, inputs: tuple[Tensor]) -> None:
        layer.running_var, layer.running_mean = torch.var_mean(
            inputs[0].float().transpose(0, 1).flatten(1), 1, correction=0
        )

    try:
        if layers and len(examples):
            with torch.no_grad(), ExitStack() as hooks:
                for layer in layers:
                    hooks.enter_context(layer.register_forward_pre_hook(hold))
                net(examples.inputs[torch.arange(min(len(examples), STATISTICS_FROM))].to(net.device))
        yield
    finally:
        for layer in layers:
            layer.running_mean = layer.running_var = None
