"""Joining models whose backbones were trained."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from perdure import progress
from perdure.core.state import assign, floats
from perdure.core.streams import stream
from perdure.engine.joining.members import Member
from perdure.engine.learner import Learner, top_of
from perdure.errors import PerdureError
from perdure.methods import registry
from perdure.methods.merging.baselines import MergeSpec
from perdure.methods.merging.experts import Experts
from perdure.nets.heads import Linear
from perdure.ops import merging
from perdure.ops.merging import SCALES, Weights
from perdure.parts.experts import adapted
from perdure.settings.spec import General

ON_VECTORS: dict[str, Any] = {
    "magmax": merging.magmax,
    "task-arithmetic": merging.task_arithmetic,
    "ties": merging.ties,
    "dare": merging.dare,
}
RULES = ("average", "fisher", "regmean", *ON_VECTORS)


def usual_rule(learner: Learner) -> str:
    """The recipe's own. A model of dare has been thinned already."""
    name = learner.method.recipe[General].method
    if name in RULES:
        return "task-arithmetic" if name == "dare" else name
    return "fisher" if _keeps(learner, "importance") else "average"


def successor(learner: Learner) -> Learner:
    """What goes on learning. Only the merging methods' memories can be merged, so the rest become finetune."""
    recipe = learner.method.recipe
    if isinstance(learner.method, Experts) or (name := recipe[General].method) == "finetune":
        return learner
    if type(learner.net.head) is not Linear:
        raise PerdureError(
            f"Models of {name} cannot be merged: their heads are not one linear layer. Frozen recipes, the merging "
            "recipes such as cmm, and those with a plain head such as finetune and er can."
        )
    progress.note(f"What {name} remembers cannot be merged, so the new model's recipe is finetune.")
    keys = registry.resolve({"method": "finetune"}).fields
    values = {key: value for key, value in recipe.values().items() if key in keys} | {"method": "finetune"}
    return Learner(learner.net, registry.build(registry.resolve(values)), learner.backbone)


def join_backbones(
    result: Learner, learners: Sequence[Learner], base: Learner | None, rule: str, scale: float | None
) -> str:
    """Returns what was done, in words. Task vectors start from `base`, and else from the pretrained weights."""
    models, name = [_weights(each) for each in learners], learners[0].method.recipe[General].method
    methods: list[Any] = [each.method for each in learners]
    how = f"the rule {rule}"
    if rule in ON_VECTORS:
        # These recipes' own moves have been scaled once already.
        scale = scale or (1.0 if MergeSpec in result.method.recipe else SCALES[rule])
        origin, how = _weights(base) if base else _pretrained(result), f"{how} at the scale {scale:g}"
        with stream(result.method.recipe[General].seed, "merge"):
            moved = ON_VECTORS[rule]([{key: x - origin[key] for key, x in model.items()} for model in models], scale)
        merged = merging.task_arithmetic([origin, moved])
    elif rule == "fisher" and _keeps(learners[0], "importance"):
        merged = merging.fisher_merge(models, [each.vector(result.net, each.importance) for each in methods])
    elif rule == "regmean" and _keeps(learners[0], "grams"):
        merged = merging.regmean(models, [each.grams.tensors() for each in methods])
    elif rule == "average":
        merged = merging.average(models)
    else:
        keeping = "cmm, cmm-ewc and fisher-merge keep" if rule == "fisher" else "regmean keeps"
        raise PerdureError(
            f"The rule {rule} needs statistics of the training data, which {keeping} and {name} does not. "
            "Choose another --rule, such as average or ties."
        )
    if isinstance(result.method, Experts):
        result.method.serve(result.net, merged)
        result.method.adopt(result.net, methods)
    else:
        # A sum of variances' changes could be negative, so running statistics are averaged under every rule.
        assign(result.net.backbone, merging.average([floats(each.net.backbone) for each in learners]) | merged)
    return how


@torch.no_grad()
def join_heads(result: Learner, learners: Sequence[Learner], places: Sequence[Tensor]) -> None:
    """A class's row is the mean of those of the models that have it."""
    head, experts = result.net.head, isinstance(result.method, Experts)
    counts = torch.cat(list(places)).bincount().to(result.net.device)
    for name in ("rows",) if experts else ("weight", "bias"):
        rows = getattr(head, name).zero_()
        for each, at in zip(learners, places, strict=True):
            rows[at] += getattr(each.net.head, name)
        rows.copy_(F.normalize(rows) if experts else rows / counts.view(-1, *[1] * (rows.ndim - 1)))


def _keeps(learner: Learner, statistic: str) -> bool:
    return isinstance(learner.method, Experts) and hasattr(learner.method, statistic)


def _weights(learner: Learner) -> Weights:
    if isinstance(learner.method, Experts):
        return learner.method.vector(learner.net)
    return {name: weight.detach() for name, weight in learner.net.backbone.named_parameters()}


def _pretrained(learner: Learner) -> Weights:
    if isinstance(learner.method, Experts):
        return learner.method.vector(learner.net, torch.zeros_like(adapted(learner.net).moves))
    if learner.backbone["family"] == "custom":
        raise PerdureError("This rule needs your module's weights from before training, which are gone. Use average.")
    intake = learner.net.backbone.intake
    size = intake.size if intake.kind == "vector" else None
    return _weights(Learner.create(learner.method.recipe, intake.kind, size, None, learner.net.device))


def common_top(members: Sequence[Member]) -> dict[str, torch.Tensor]:
    """Where the models' last blocks differ: their mean, weighted by the examples, with the largest model's focus."""
    if len({each.version.files.top for each in members}) == 1:
        return {}
    tops, sizes = [top_of(x.store, x.version) for x in members], [sum(x.version.examples) for x in members]
    shares = torch.tensor(sizes) / sum(sizes)
    mean = {name: torch.stack([top[name] for top in tops], -1) @ shares for name in tops[0]}
    return mean | {"focus": tops[sizes.index(max(sizes))]["focus"]}
