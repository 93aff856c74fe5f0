"""run and grid: experiments on benchmarks."""

import os
import zlib
from collections.abc import Mapping
from contextlib import closing
from functools import cache
from typing import Any, cast, get_args

import torch
from torch import nn

from perdure import progress
from perdure.api.arguments import as_count, as_path, check_names
from perdure.api.audits import audit, compare
from perdure.api.learning import chosen_values
from perdure.api.tracking import Place, Trackers
from perdure.auditing.runs import Audit, Preset, Scenario
from perdure.auditing.study import Study
from perdure.core import ranks
from perdure.errors import PerdureError, listing
from perdure.experiments import folders, torchrun
from perdure.experiments.cluster import Cluster
from perdure.experiments.crews import Alone, Crew, Processes
from perdure.experiments.experiment import prepare, resolve
from perdure.experiments.grid import conduct_all
from perdure.experiments.grid_file import cells
from perdure.experiments.job import Data
from perdure.experiments.run import conduct
from perdure.methods import registry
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
    with torchrun.together(None if device is None else str(device)) as where:
        path = as_path(out, "--out")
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
        experiment = prepare(resolved, cut, scenario, preset, _data(data, input_column, label_column).load)
        torchrun.check(experiment)
        folders.check(path, experiment.setup)
        if ranks.gathered((path / MODEL).exists())[0]:
            progress.note(f"The run in {path} has already finished.")
            folders.sweep(path)
        else:
            conduct(experiment, path, where, backbone if isinstance(backbone, nn.Module) else None)
            if experiment.benchmark.dataset == OWN_DATA and registry.find(experiment.setup.method).keeps_inputs:
                progress.note(f"The model keeps some of your examples in {path / MODEL / PROBE}, to replay them.")
        if not ranks.rank:
            trackers.tell_runs(path)
        return cast(Audit, ranks.gathered(None if ranks.rank else audit(path))[0])


def grid(
    file: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    input_column: str | None = None,
    label_column: str | None = None,
    device: str | torch.device | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    tensorboard: Place = None,
    mlflow: Place = None,
) -> Study:
    """Finish every run that a TOML file crosses, and compare them.

    `jobs` runs go at once on this machine. Or `scheduler` is the address of a Dask scheduler, whose workers do them.
    """
    path, name, source = (
        as_path(out, "--out"),
        None if device is None else str(device),
        _data(data, input_column, label_column),
    )
    check_names(scheduler=scheduler)
    if as_count(jobs, "--jobs") > 1 and scheduler is not None:
        raise PerdureError("--jobs starts processes here, and --scheduler uses a cluster's. Choose one of them.")
    trackers = Trackers(tensorboard, mlflow)
    planned, pools = cells(as_path(file, "FILE")), cache(source.load)
    if scheduler is None:
        crew: Crew = Processes(jobs, source, name) if jobs > 1 else Alone(pools, name)
    else:
        crew = Cluster(scheduler, path, source, name)
    with trackers.telling_grid(path), closing(crew):
        conduct_all(planned, path, pools, crew)
    return compare(path)


def _data(folder: object, input_column: str | None, label_column: str | None) -> Data:
    check_names(input_column=input_column, label_column=label_column)
    return Data(None if folder is None else as_path(folder, "--data"), input_column, label_column)


def _check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise PerdureError(f"There is no {name} {value!r}. Choose from {listing(choices)}.")
