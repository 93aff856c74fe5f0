"""A grid: many runs in one folder. Finished ones are skipped, and several processes may share the work."""

import filecmp
import gc
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch

from perdure import allocator, progress
from perdure.engine.learner import Learner
from perdure.errors import PerdureError, listing
from perdure.experiments import folders
from perdure.experiments.experiment import Experiment, prepare
from perdure.experiments.grid_file import Cell
from perdure.experiments.run import conduct
from perdure.files import atomic
from perdure.scenarios.pool import Pool
from perdure.store.runs import GRID, MODEL, GridRecord, find_runs, write_record
from perdure.store.store import Store

FIRST_TASKS = "first-tasks"
SECONDS_BETWEEN_LOOKS = 2.0
SHAPE_THE_NET = ("backbone", "image_size", "train.augment")


def conduct_all(cells: list[Cell], out: Path, pools: Callable[[str], Pool], device: torch.device) -> None:
    def prepared(cell: Cell) -> Experiment:
        return prepare(cell.recipe, cell.benchmark, cell.scenario, cell.preset, pools)

    runs = _checked(cells, out, prepared, device)
    with atomic.explained(f"write the grid in {out}", "Choose another --out."):
        atomic.make_folder(out)
        write_record(out / GRID, GridRecord(runs=tuple(runs)))
    waiting = [name for name in runs if not (out / name / MODEL).exists()]
    for name in runs.keys() - waiting:
        folders.sweep(out / name)
    if len(waiting) < len(runs):
        progress.note(f"Skipped {len(runs) - len(waiting):,} of {len(runs):,} runs, which are finished.")
    numbers, busy, failures = {name: number for number, name in enumerate(runs, 1)}, set(), []
    while waiting:
        name = waiting.pop(0)
        if name in busy:
            time.sleep(SECONDS_BETWEEN_LOOKS)
        elif not (out / name / MODEL).exists():
            progress.note(f"Run {numbers[name]:,} of {len(runs):,}: {name}")
        # What an earlier run left in this process must not count towards the peak of this one.
        gc.collect()
        allocator.release_freed_memory()
        try:
            conduct(prepared(runs[name]), out / name, device, shared=out / FIRST_TASKS)
            _share_backbone(out, name)
        except folders.BusyError:
            busy.add(name)
            waiting.append(name)
        except Exception as error:  # such as running out of memory
            cause = str(error) if isinstance(error, PerdureError) else f"{type(error).__name__}: {error}"
            progress.note(f"It failed: {cause}")
            failures.append(f"  {name}: {cause}")
    if failures:
        lines = "\n".join(failures)
        raise PerdureError(f"{len(failures):,} of {len(runs):,} runs failed:\n{lines}\n`audit` reads the others.")
    shutil.rmtree(out / FIRST_TASKS, ignore_errors=True)


def _share_backbone(out: Path, name: str) -> None:
    """Runs that leave the backbone as it was hold one file of it between them. A stored file never changes."""
    stored = Store(out / name / MODEL).version().files.backbone
    ours, link = out / name / MODEL / stored, out / name / atomic.UNFINISHED.replace("*", "link")
    with suppress(OSError):  # not every file system has hard links
        first = min(out.glob(f"*/*/{MODEL}/{stored}"), key=lambda path: path.stat().st_mtime_ns)
        if not first.samefile(ours) and filecmp.cmp(first, ours, shallow=False):
            link.hardlink_to(first)
            link.replace(ours)


def _checked(
    cells: list[Cell], out: Path, prepared: Callable[[Cell], Experiment], device: torch.device
) -> dict[str, Cell]:
    """The distinct runs by their folders, once nothing stands in the way of any."""
    if not (out / GRID).exists():
        folders.check_empty(out, "grid")
    runs: dict[str, Cell] = {}
    setups, nets = set(), set()
    for cell in cells:
        experiment = prepared(cell)
        setup = experiment.setup
        name = f"{cell.variant}/{setup.benchmark}-{setup.scenario}-order{setup.order}-seed{setup.seed}"
        if (key := hash(setup.model_dump_json())) in setups:
            continue
        setups.add(key)
        runs[name] = cell
        folders.check(out / name, setup)
        net = (experiment.pool.kind, *map(setup.settings.get, SHAPE_THE_NET))
        if net not in nets and not (out / name / MODEL).exists():
            nets.add(net)
            Learner.create(experiment.recipe, experiment.pool.kind, None, None, device)
    earlier = find_runs(out) if (out / GRID).exists() else []
    if dropped := [name for run in earlier if (name := run.path.relative_to(out).as_posix()) not in runs]:
        raise PerdureError(
            f"{out} holds a different grid, whose finished runs this file lacks: {listing(dropped, 3)}. "
            "List them too, or choose another --out."
        )
    return runs
