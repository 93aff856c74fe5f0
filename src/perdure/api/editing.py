"""merge_classes and drop_classes: a new version with fewer classes, made with no data."""

import os
from collections.abc import Iterable

import torch
from torch import nn

from perdure.api.arguments import as_class_names, as_model, check_classes
from perdure.auditing.merged import Merged
from perdure.engine import devices
from perdure.engine.joining.editing import edit
from perdure.errors import PerdureError
from perdure.store.writer import changing


def merge_classes(
    model: str | os.PathLike[str],
    name: str,
    into: str,
    *,
    backbone: nn.Module | None = None,
    device: str | torch.device | None = None,
) -> Merged:
    """Make a version in which the class `into` has taken in the class `name`."""
    (name, into), where = as_class_names([name, into]), devices.pick(device)
    if name == into:
        raise PerdureError(f"{name!r} cannot be merged into itself. Name two classes.")
    with changing(as_model(model)) as writer:
        check_classes(model, [name, into], writer.version().classes)
        return edit(writer, {name: into}, (), backbone, where)


def drop_classes(
    model: str | os.PathLike[str],
    names: str | Iterable[str],
    *,
    backbone: nn.Module | None = None,
    device: str | torch.device | None = None,
) -> Merged:
    """Make a version without these classes. Earlier versions hold their stored inputs until `prune`."""
    names, where = list(dict.fromkeys(as_class_names(names))), devices.pick(device)
    with changing(as_model(model)) as writer:
        check_classes(model, names, known := writer.version().classes)
        if len(names) == len(known):
            raise PerdureError(f"That would leave {model} with no class. To be rid of them all, delete the folder.")
        return edit(writer, {}, names, backbone, where)
