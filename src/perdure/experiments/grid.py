"""A grid: many runs in one folder. Finished ones are skipped, and several processes may share the work."""

import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from pathlib import Path

import torch

from perdure import progress
from perdure.engine.learner import Learner
from perdure.errors import PerdureError, listing
from perdure.experiments import folders
from perdure.experiments.crews import Crew
from perdure.experiments.grid_file import Cell
from perdure.experiments.job import FIRST_TASKS, Job
from perdure.files import atomic
from perdure.scenarios.pool import Pool
from perdure.store.runs import CHECKPOINT, GRID, MODEL, GridRecord, find_runs, write_record

SECONDS_BETWEEN_LOOKS = 2.0
MOST_DEATHS = 3
"""A run has failed once so many workers have died at the same place in it."""
SHAPE_THE_NET = ("backbone", "image_size", "train.augment")


def conduct_all(cells: list[Cell], out: Path, pools: Callable[[str], Pool], crew: Crew) -> None:
    jobs = _checked(cells, out, pools, crew.device)
    waiting = [name for name in jobs if not (out / name / MODEL).exists()]
    if waiting:
        crew.workers()  # which refuses those that could not do the work
    with atomic.explained(f"write the grid in {out}", "Choose another --out."):
        atomic.make_folder(out)
        write_record(out / GRID, GridRecord(runs=tuple(jobs)))
    for name in jobs.keys() - waiting:
        folders.sweep(out / name)
    if len(waiting) < len(jobs):
        progress.note(f"Skipped {len(jobs) - len(waiting):,} of {len(jobs):,} runs, which are finished.")
    if failures := list(_hand_out(jobs, waiting, crew)):
        lines = "\n".join(f"  {failure}" for failure in failures)
        raise PerdureError(f"{len(failures):,} of {len(jobs):,} runs failed:\n{lines}\n`audit` reads the others.")
    shutil.rmtree(out / FIRST_TASKS, ignore_errors=True)


def _hand_out(jobs: dict[str, Job], waiting: list[str], crew: Crew) -> Iterator[str]:
    """Give each worker one run at a time, until none is left. Yields the failures."""
    numbers, busy = {name: number for number, name in enumerate(jobs, 1)}, set[str]()
    running: dict[str, tuple[str, Future[None]]] = {}
    deaths: Counter[tuple[str, int]] = Counter()
    while waiting or running:
        workers = crew.workers()
        for worker in [worker for worker in workers if worker not in running][: len(waiting)]:
            if (name := waiting.pop(0)) in busy:
                time.sleep(SECONDS_BETWEEN_LOOKS)
            elif not (jobs[name].folder / MODEL).exists():
                progress.note(f"Run {numbers[name]:,} of {len(jobs):,}: {name}" + (worker and f", on {worker}"))
            running[worker] = name, crew.start(worker, jobs[name])
        if not running:
            time.sleep(SECONDS_BETWEEN_LOOKS)
        wait([future for _, future in running.values()], SECONDS_BETWEEN_LOOKS, FIRST_COMPLETED)
        for worker in [worker for worker, (_, future) in running.items() if future.done()]:
            name, future = running.pop(worker)
            try:
                future.result()
            except folders.BusyError:
                busy.add(name)
                waiting.append(name)
            except PerdureError as error:
                progress.note(f"{name} failed: {error}")
                yield f"{name}: {error}"
            except Exception:  # each kind of crew has its own
                progress.note(f"Lost {worker}, which had {name}.")
                deaths[place := (name, _progress(jobs[name]))] += 1
                if deaths[place] < MOST_DEATHS:
                    waiting.insert(0, name)
                else:
                    yield f"{name}: {MOST_DEATHS} workers were lost at one place in it. Did they run out of memory?"


def _progress(job: Job) -> int:
    """A number that changes as the run goes on."""
    with suppress(OSError):
        return (job.folder / CHECKPOINT).stat().st_mtime_ns
    return 0


def _checked(cells: list[Cell], out: Path, pools: Callable[[str], Pool], device: torch.device) -> dict[str, Job]:
    """The distinct runs by their folders, once nothing stands in the way of any."""
    if not (out / GRID).exists():
        folders.check_empty(out, "grid")
    runs: dict[str, Job] = {}
    setups, nets = set(), set()
    for cell in cells:
        experiment = cell.prepared(pools)
        setup = experiment.setup
        name = f"{cell.variant}/{setup.benchmark}-{setup.scenario}-order{setup.order}-seed{setup.seed}"
        if (key := hash(setup.model_dump_json())) in setups:
            continue
        setups.add(key)
        runs[name] = Job(cell, out, name, setup.data)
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
