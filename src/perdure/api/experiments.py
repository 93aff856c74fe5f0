"""run and grid: experiments on benchmarks."""

import os
import zlib
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, get_args

import torch
from torch import nn

from perdure import progress
from perdure.api.arguments import as_path, check_names
from perdure.api.audits import audit, compare
from perdure.api.learning import chosen_values
from perdure.api.tracking import Place, Trackers
from perdure.auditing.runs import Audit, Preset, Scenario
from perdure.auditing.study import Study
from perdure.data.read import read_labelled
from perdure.engine import devices
from perdure.errors import PerdureError, listing
from perdure.experiments import folders
from perdure.experiments.experiment import prepare, resolve
from perdure.experiments.grid import conduct_all
from perdure.experiments.grid_file import cells
from perdure.experiments.run import conduct
from perdure.methods import registry
from perdure.scenarios import pool
from perdure.scenarios.spec import OWN_DATA, parse
from perdure.store.runs import MODEL
from perdure.store.store import PROBE


def run(
    recipe: str | os.PathLike[str],
    benchmark: str,
    out: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    scenario: Scenario | None = None,
    preset: Preset = "reduced",
    seed: int | None = None,
    backbone: str | os.PathLike[str] | nn.Module | None = None,
    settings: Mapping[str, Any] | None = None,
    input_column: str | None = None,
    label_column: str | None = None,
    device: str | torch.device | None = None,
    tensorboard: Place = None,
    mlflow: Place = None,
) -> Audit:
    """Teach a recipe a benchmark's tasks in turn, and audit it. The same call again resumes, or only audits."""
    path, where = as_path(out, "--out"), devices.pick(None if device is None else str(device))
    _check_choice("scenario", scenario or "class", get_args(Scenario))
    _check_choice("preset", preset, get_args(Preset))
    check_names(benchmark=benchmark)
    trackers = Trackers(tensorboard, mlflow)
    cut = parse(benchmark or "")
    chosen: dict[str, Any] = chosen_values(recipe, backbone, settings) | ({} if seed is None else {"seed": seed})
    if isinstance(backbone, nn.Module):
        shapes = [(name, getattr(each, "shape", None)) for name, each in backbone.state_dict().items()]
        chosen["backbone"] += f" {zlib.crc32(repr((backbone, shapes)).encode()):08x}"
    resolved = resolve(chosen, cut, preset)
    experiment = prepare(resolved, cut, scenario, preset, _pools(data, input_column, label_column))
    folders.check(path, experiment.setup)
    if (path / MODEL).exists():
        progress.note(f"The run in {path} has already finished.")
        folders.sweep(path)
    else:
        conduct(experiment, path, where, backbone if isinstance(backbone, nn.Module) else None)
        if experiment.benchmark.dataset == OWN_DATA and registry.find(experiment.setup.method).keeps_inputs:
            progress.note(f"The model keeps some of your examples in {path / MODEL / PROBE}, to replay them.")
    trackers.tell_runs(path)
    return audit(path)


def grid(
    file: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    input_column: str | None = None,
    label_column: str | None = None,
    device: str | torch.device | None = None,
    tensorboard: Place = None,
    mlflow: Place = None,
) -> Study:
    """Finish every run that a TOML file crosses, and compare them."""
    path, where = as_path(out, "--out"), devices.pick(None if device is None else str(device))
    with Trackers(tensorboard, mlflow).telling_grid(path):
        conduct_all(cells(as_path(file, "FILE")), path, _pools(data, input_column, label_column), where)
    return compare(path)


def _pools(data: object, input_column: str | None, label_column: str | None) -> Callable[[str], pool.Pool]:
    check_names(input_column=input_column, label_column=label_column)
    read = partial(read_labelled, input_column=input_column, label_column=label_column)
    return cache(partial(pool.load, folder=None if data is None else as_path(data, "--data"), read=read))


def _check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise PerdureError(f"There is no {name} {value!r}. Choose from {listing(choices)}.")
