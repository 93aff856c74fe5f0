"""merge and add_classes: new versions from stored models, with no data."""

import math
import os
from collections.abc import Iterable
from numbers import Real

import torch
from torch import nn

from perdure.api.arguments import as_class_names, as_model, as_path, check_names
from perdure.auditing.merged import Merged
from perdure.engine import devices
from perdure.engine.joining.join import join
from perdure.engine.joining.members import Member
from perdure.engine.joining.naming import name_classes
from perdure.engine.joining.weights import RULES
from perdure.errors import PerdureError, listing, suggestion
from perdure.store.store import Store
from perdure.store.writer import changing, creating


def merge(
    out: str | os.PathLike[str],
    *models: str | os.PathLike[str],
    rule: str | None = None,
    scale: float | None = None,
    backbone: nn.Module | None = None,
    device: str | torch.device | None = None,
) -> Merged:
    """Create the model `out`, which has the classes of all the models. They are matched by name, and left unchanged."""
    path, where = as_path(out, "OUT"), devices.pick(device)
    check_names(rule=rule)
    if rule is not None and rule not in RULES:
        raise PerdureError(f"There is no rule {rule!r}.{suggestion(rule, RULES)} The rules are {listing(RULES)}.")
    if scale is not None and not (isinstance(scale, Real) and 0 < float(scale) < math.inf):
        raise PerdureError(f"--scale must be a number above 0, not {scale!r}.")
    if os.path.lexists(path):
        raise PerdureError(f"{path} already exists. The first argument names the new model, so choose another path.")
    if len(models) < 2:
        raise PerdureError("A merge takes the new model's path, and then two models or more.")
    stores = [Store(as_model(model)) for model in models]
    if inside := [store.path for store in stores if store.owns(path)]:
        raise PerdureError(f"{path} lies among the files of {inside[0]}. Choose another path.")
    with creating(path) as writer:
        return join(writer, [Member(store, store.version()) for store in stores], rule, scale, backbone, where)


def add_classes(
    model: str | os.PathLike[str], names: str | Iterable[str], *, device: str | torch.device | None = None
) -> Merged:
    """Make a version that also answers with these classes, from their names alone. The model must be able to read."""
    given = as_class_names(names)
    with changing(as_model(model)) as writer:
        return name_classes(writer, list(dict.fromkeys(given)), devices.pick(device))
