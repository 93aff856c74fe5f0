"""Merging models' weights. Each is a mapping from names to tensors, and `old` may have fewer rows than `new`."""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import accumulate

import torch
from torch import Tensor

Weights = Mapping[str, Tensor]
SCALES = {"magmax": 0.5, "task-arithmetic": 0.3, "ties": 0.55, "dare": 0.3}
"""The usual factor on the task vector that each rule gives."""


def fitted(old: Weights, name: str, like: Tensor, fill: Tensor | None = None) -> Tensor:
    """The old tensor with the rows of `like`. Those that it lacks come from `fill`, or are zero."""
    fill = torch.zeros_like(like) if fill is None else fill
    if name not in old:
        return fill
    return old[name] if old[name].shape == like.shape else torch.cat([old[name], fill[len(old[name]) :]])[: len(like)]


def between(old: Weights, new: Weights, share: float | Weights) -> dict[str, Tensor]:
    """old + share * (new - old), exact at both ends and wherever the two agree. Rows that only `new` has are kept."""
    merged = {}
    for name, tensor in new.items():
        start = fitted(old, name, tensor, tensor)
        merged[name] = start.lerp(tensor, share[name]) if isinstance(share, Mapping) else start.lerp(tensor, share)
    return merged


def curvature(precision: Weights, old: Weights, new: Weights) -> float:
    """The sum of precision * (new - old)^2 over the names in `new`, in float64."""
    total = 0.0
    for name, tensor in new.items():
        step = (tensor - fitted(old, name, tensor, tensor)).double()
        total += float((fitted(precision, name, tensor) * step.square()).sum())
    return total


def weighted_share(old: Tensor, new: Tensor, share: float) -> Tensor:
    """For each weight, the new model's share once both are also weighted by their Fisher values.

    Where neither has any, it is `share` itself.
    """
    ours = share * new.double()
    return (ours / (ours + (1 - share) * old.double())).nan_to_num(share).float()


def average(models: Sequence[Weights], counts: Sequence[float] | None = None) -> dict[str, Tensor]:
    """The mean, in which each model stands for so many. Integer tensors are the first model's."""
    counts = counts or [1.0] * len(models)
    merged = dict(models[0])
    for model, count, total in list(zip(models, counts, accumulate(counts), strict=True))[1:]:
        merged |= between(merged, {name: x for name, x in model.items() if x.is_floating_point()}, count / total)
    return merged


def fisher_merge(models: Sequence[Weights], importances: Sequence[Weights]) -> dict[str, Tensor]:
    """sum F w / sum F for each weight (Matena and Raffel, 2022). Where no model has any F, the plain mean."""
    merged, total = dict(models[0]), importances[0]
    for count, (model, new) in enumerate(zip(models[1:], importances[1:], strict=True), 1):
        shares = {name: weighted_share(total[name].double() / count, new[name], 1 / (count + 1)) for name in model}
        merged, total = between(merged, model, shares), task_arithmetic([total, new])
    return merged


def regmean(
    models: Sequence[Weights], grams: Sequence[Weights], counts: Sequence[float] | None = None, keep: float = 0.95
) -> dict[str, Tensor]:
    """sum W G (sum G)^-1 for each (outputs, d) weight whose inputs have a (d, d) Gram matrix G (Jin and others, 2023).

    The entries of G off its diagonal are multiplied by `keep`. Other tensors, and inputs that are always zero, get the
    mean.
    """
    merged = average(models, counts)
    for name in grams[0]:
        shrunk = [torch.lerp(gram[name].double().diag().diag(), gram[name].double(), keep) for gram in grams]
        pulls = sum((model[name] - merged[name]).double() @ gram for model, gram in zip(models, shrunk, strict=True))
        total = reduce(torch.add, shrunk)
        total.diagonal().add_(1e-12 * total.diagonal().max() + 1e-100)
        merged[name] = merged[name] + torch.linalg.solve(total, pulls, left=False).to(merged[name].dtype)
    return merged


# The rules from here on take task vectors: each model's weights less the pretrained ones.


def task_arithmetic(vectors: Sequence[Weights], scale: float = 1.0) -> dict[str, Tensor]:
    """The scaled sum (Ilharco and others, 2023)."""
    return {name: scale * reduce(torch.add, (vector[name] for vector in vectors)) for name in vectors[0]}


def magmax(vectors: Sequence[Weights], scale: float = 1.0) -> dict[str, Tensor]:
    """For each weight, the move of largest magnitude (Marczak and others, 2024). The later vector wins a tie."""

    def larger(old: Tensor, new: Tensor) -> Tensor:
        return new.where(new.abs() >= old.abs(), old)

    return {name: scale * reduce(larger, (vector[name] for vector in vectors)) for name in vectors[0]}


def dare(vectors: Sequence[Weights], scale: float = 1.0, drop: float = 0.9) -> dict[str, Tensor]:
    """Task arithmetic once each entry is dropped at random and the rest are scaled up (Yu and others, 2024)."""
    thinned = [{name: x * (torch.rand_like(x) >= drop) for name, x in vector.items()} for vector in vectors]
    return task_arithmetic(thinned, scale / (1 - drop))


def trimmed(vector: Weights, keep: float) -> dict[str, Tensor]:
    """The share `keep` of the whole vector's entries that are largest, and zero for the rest."""
    sizes = torch.cat([x.flatten() for x in vector.values()]).abs()
    least = sizes.kthvalue(len(sizes) + 1 - max(round(keep * len(sizes)), 1)).values
    return {name: x.where(x.abs() >= least, 0) for name, x in vector.items()}


def ties(vectors: Sequence[Weights], scale: float = 1.0, keep: float = 0.2) -> dict[str, Tensor]:
    """Trim the vectors, elect each weight's sign by their sum, average those that agree (Yadav and others, 2023)."""
    vectors = [trimmed(vector, keep) for vector in vectors] if keep < 1 else vectors
    signs = {name: x.sign() for name, x in task_arithmetic(vectors).items()}
    majority = 1.0 if sum(float(x.sum(dtype=torch.float64)) for x in signs.values()) >= 0 else -1.0
    merged = {}
    for name, sign in signs.items():
        moves = torch.stack([vector[name] for vector in vectors])
        agreeing = moves.sign() == sign.where(sign != 0, majority)
        merged[name] = scale * (moves * agreeing).sum(0) / agreeing.sum(0).clamp(min=1)
    return merged


def unit_mean(importance: Weights, per_tensor: bool) -> dict[str, Tensor]:
    """Divided by its mean, taken over everything or over each tensor. What is all zero stays so."""
    sums = {name: float(x.sum(dtype=torch.float64)) for name, x in importance.items()}
    overall = sum(sums.values()) / sum(x.numel() for x in importance.values())
    means = {name: sums[name] / x.numel() if per_tensor else overall for name, x in importance.items()}
    return {name: (x.double() / (means[name] or 1)).to(x.dtype) for name, x in importance.items()}


def nearest_share(shares: Weights, steps: Weights) -> float:
    """The one share of the steps that comes nearest to taking each weight's own share of its step."""
    squares = {name: step.double().square() for name, step in steps.items()}
    total = sum(float(each.sum()) for each in squares.values())
    return sum(float((each * shares[name]).sum()) for name, each in squares.items()) / total if total else 0.0
