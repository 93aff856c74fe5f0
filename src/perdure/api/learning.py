"""learn: teach a model a batch."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from perdure import progress
from perdure.api.arguments import as_model, as_path, check_data, check_flags, check_names
from perdure.api.former_names import note_former_names
from perdure.api.results import Learned
from perdure.api.tracking import Place, Trackers
from perdure.data.cuts import Cuts
from perdure.data.labels import check_case
from perdure.data.read import brings_labels, read_labelled
from perdure.data.source import Source
from perdure.engine import devices
from perdure.engine.adoption import adopt
from perdure.engine.learner import Learner
from perdure.engine.update import update
from perdure.errors import PerdureError, listing
from perdure.methods import registry
from perdure.nets.backbones import DEFAULTS
from perdure.settings import recipe as recipes
from perdure.settings.limits import WRONG_COLUMN, check_class_count
from perdure.settings.recipe import Recipe
from perdure.settings.spec import General, ProbeSpec
from perdure.store.records import Decision
from perdure.store.store import PROBE
from perdure.store.writer import changing, creating

OWN_MODULE = "your own module"


def learn(
    model: str | os.PathLike[str],
    data: Any,
    labels: Any = None,
    *,
    new: bool = False,
    recipe: str | os.PathLike[str] | None = None,
    backbone: str | os.PathLike[str] | nn.Module | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    holdout: Any = None,
    holdout_labels: Any = None,
    settings: Mapping[str, Any] | None = None,
    force: bool = False,
    dry_run: bool = False,
    skip_bad: bool = False,
    input_column: str | None = None,
    label_column: str | None = None,
    device: str | torch.device | None = None,
    tensorboard: Place = None,
    mlflow: Place = None,
) -> Learned:
    """Learn a batch, and make the result the model's current version unless the gate refuses it.

    `data` is a folder or a table, or inputs in memory with their `labels`; so is `holdout`. A refusal is a result whose
    `accepted` is false. Bad input raises `PerdureError`. Neither changes what the model predicts. A `dry_run`
    trains and judges, and stores nothing. A `checkpoint` of timm or transformers becomes a new model's version 1, and
    the batch its version 2.
    """
    path, where = as_model(model), devices.pick(device)
    check_data(data, "DATA")
    check_data(holdout, "--holdout")
    check_flags(new=new, force=force, dry_run=dry_run, skip_bad=skip_bad)
    check_names(input_column=input_column, label_column=label_column)
    _check_choices(recipe, backbone, settings)
    trackers = Trackers(tensorboard, mlflow)
    if holdout is None and holdout_labels is not None:
        raise PerdureError("holdout_labels needs the inputs that it labels, as holdout.")
    if holdout_labels is None and not (holdout is None or brings_labels(holdout)):
        raise PerdureError("A holdout in memory needs holdout_labels, one for each input.")
    module = backbone if isinstance(backbone, nn.Module) else None
    overrides = dict(recipes.flattened(settings or {}))
    if not new and (recipe is not None or (backbone is not None and module is None)):
        raise PerdureError("A recipe and a backbone are chosen once, with --new. Leave them out to update a model.")
    if checkpoint is not None and not new:
        raise PerdureError("--from makes a model of a checkpoint, so it needs --new. Leave it out to update a model.")
    read = partial(read_labelled, input_column=input_column, label_column=label_column)
    with creating(path) if new else changing(path) as writer:
        if checkpoint is not None:
            chosen = chosen_values(recipe or "adopt", backbone, settings)
            adopt(writer, str(as_path(checkpoint, "--from")), {"method": "adopt"} | chosen, where)
        if new and checkpoint is None:
            resolved = registry.resolve(chosen_values(recipe, backbone, settings))
            _check_learnable(resolved)
            source = read(data, labels, split="train")
            _check_classes(source, ())
            resolved = registry.resolve(
                resolved.values() | {"backbone": resolved[General].backbone or DEFAULTS[source.kind]}
            )
            if resolved[General].backbone == "identity" and resolved[ProbeSpec].keep == "features":
                raise PerdureError(
                    "probe.keep=features would keep the inputs, since the backbone 'identity' leaves them as they are. "
                    "Choose inputs or nothing."
                )
            learner = Learner.create(resolved, source.kind, _vector_length(source), module, where)
        else:
            version = writer.version()
            _check_learnable(registry.resolve(version.recipe))
            resolved = registry.resolve(registry.resolve(version.recipe).changed(overrides).values())
            learner = Learner.open(writer, version, resolved, module, where)
            source = read(data, labels, split="train", kind=learner.net.backbone.intake.kind)
            _check_classes(source, version.classes)
        given = None if holdout is None else read(holdout, holdout_labels, split="test", kind=source.kind)
        learner.check_servable()
        if given:
            check_case(given.classes, (*learner.net.classes, *source.classes))
        for note in (*source.notes, *(given.notes if given else ())):
            progress.note(note)
        if not new:
            names = (*source.classes, *(given.classes if given else ()))
            note_former_names(writer, version, names, "Fresh examples under a former name count as another class's.")
        had_probe = not new and version.files.probe is not None
        cuts = Cuts(source, learner.net.backbone)
        given = Cuts(given, learner.net.backbone, "texts of the holdout").source if given else None
        decision = update(writer, learner, cuts.source, given, force=force, skip_bad=skip_bad, dry_run=dry_run)
        if new and decision and (dry_run or (decision.verdict.findings and not force)):
            writer.abandon()
        result = _result(decision, writer.index.current, force, dry_run).model_copy(update={"cut_texts": cuts.count})
        has_probe = result.changed and writer.version().files.probe is not None
    if has_probe and not had_probe:
        progress.note(_probe_notice(path, learner.method.recipe[ProbeSpec]))
    if new and result.changed and learner.method.keeps_inputs:
        progress.note(f"This recipe also keeps some of your training examples in {path / PROBE}, to replay them.")
    if overrides and not new:
        fate = "now hold for later updates too" if result.changed else "were not stored, since no version was made"
        progress.note(f"The settings {listing(overrides)} {fate}.")
    if not dry_run:
        trackers.tell_model(path)
    return result


def _check_choices(recipe: object, backbone: object, settings: object) -> None:
    if recipe is not None:
        as_path(recipe, "RECIPE")
    if not isinstance(backbone, str | os.PathLike | nn.Module | None):
        raise PerdureError(f"backbone must be a name, a folder or an instance of torch.nn.Module, not {backbone!r}.")
    if not isinstance(settings, Mapping | None):
        raise PerdureError(f"settings must be a dict, such as {{'gate.tolerance': 0.05}}, not {settings!r}.")


def chosen_values(
    recipe: str | os.PathLike[str] | None, backbone: object, settings: Mapping[str, Any] | None
) -> dict[str, Any]:
    """What the user chose for a new model."""
    _check_choices(recipe, backbone, settings)
    values = recipes.read("auto" if recipe is None else recipe) | dict(recipes.flattened(settings or {}))
    if isinstance(backbone, nn.Module):
        values["backbone"] = OWN_MODULE
    elif backbone is not None:
        values["backbone"] = os.fspath(backbone) if isinstance(backbone, os.PathLike) else backbone
    return values


def _check_learnable(recipe: Recipe) -> None:
    if registry.find(name := recipe[General].method).needs_old_data:
        raise PerdureError(
            f"{name} trains on all the old data, which `learn` does not have. Use it with `perdure run`."
        )


def _vector_length(source: Source) -> int | None:
    if source.kind != "vector":
        return None
    return next(record.content.size for record in source.records() if isinstance(record.content, np.ndarray))


def _check_classes(source: Source, known: tuple[str, ...]) -> None:
    check_class_count((*source.classes, *known), WRONG_COLUMN)
    check_case(source.classes, known)


def _result(decision: Decision | None, current: int | None, force: bool, dry_run: bool) -> Learned:
    reasons = [str(finding) for finding in decision.verdict.findings] if decision else []
    accepted = bool(force) or not reasons
    return Learned(
        accepted=accepted,
        version=current,
        new_classes=list(decision.new_classes) if decision else [],
        reasons=reasons,
        changed=accepted and decision is not None and not dry_run,
        dry_run=bool(dry_run),
        forced=accepted and bool(reasons),
        unjudged=list(decision.verdict.unjudged) if decision else [],
        choices=list(decision.choices) if decision else [],
        verdict=decision.verdict if decision else None,
    )


def _probe_notice(model: Path, probe: ProbeSpec) -> str:
    kept = "" if probe.keep == "inputs" else "the features of "
    return (
        f"To check later updates, the model keeps {kept}up to {probe.per_class} of your examples of each class in "
        f"{model / PROBE}, which only you can read. To keep none, create the model with --set probe.keep=nothing."
    )
