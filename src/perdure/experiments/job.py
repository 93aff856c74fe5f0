"""One run of a grid, as it is handed to whichever process does it."""

import filecmp
import gc
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

import torch

from perdure import allocator
from perdure.data.read import read_labelled
from perdure.engine import devices
from perdure.errors import PerdureError
from perdure.experiments.grid_file import Cell
from perdure.experiments.run import conduct
from perdure.files import atomic
from perdure.scenarios import pool
from perdure.scenarios.pool import Pool
from perdure.store.runs import MODEL
from perdure.store.store import Store

FIRST_TASKS = "first-tasks"
_one_at_a_time = threading.Lock()
"""A process has one random generator, and a Dask worker may be given runs of two grids."""


@dataclass(frozen=True)
class Data:
    """Where the examples are, in a form that another process can be sent."""

    folder: Path | None
    input_column: str | None
    label_column: str | None

    def load(self, dataset: str) -> Pool:
        read = partial(read_labelled, input_column=self.input_column, label_column=self.label_column)
        return pool.load(dataset, self.folder, read)


@dataclass(frozen=True)
class Job:
    cell: Cell
    out: Path
    """The grid's folder."""
    name: str
    digest: str
    """Of the data that the grid was checked on."""

    @property
    def folder(self) -> Path:
        return self.out / self.name


@dataclass(frozen=True)
class Seat:
    """A worker's share of its machine."""

    place: int
    """Among the workers there, from 0."""
    threads: int
    device: str | None
    """As the user named it."""

    def pick(self) -> torch.device:
        device = devices.pick(self.device)
        unnumbered = device.type == "cuda" and device.index is None
        return torch.device("cuda", self.place % torch.cuda.device_count()) if unnumbered else device

    def take(self) -> torch.device:
        torch.set_num_threads(self.threads)
        if (device := self.pick()).type == "cuda":
            torch.cuda.set_device(device)
        return device


def do(job: Job, pools: Callable[[str], Pool], device: torch.device, every_epoch: bool = False) -> None:
    """Any failure is a PerdureError, which the grid's own process can show whatever this one has imported."""
    # What an earlier run left in this process must not count towards the peak of this one.
    gc.collect()
    allocator.release_freed_memory()
    try:
        experiment = job.cell.prepared(pools)
        conduct(experiment, job.folder, device, shared=job.out / FIRST_TASKS, every_epoch=every_epoch)
        _share_backbone(job)
    except PerdureError:
        raise
    except Exception as error:  # such as running out of memory
        raise PerdureError(f"{type(error).__name__}: {error}") from error


def do_as_worker(job: Job, data: Data, seat: Seat) -> None:
    """In a process that may die while the grid goes on."""
    with _one_at_a_time:
        do(job, partial(_pool, data, job.digest), seat.take(), every_epoch=True)


@lru_cache(maxsize=2)
def _pool(data: Data, digest: str, dataset: str) -> Pool:
    if (found := data.load(dataset)).digest != digest:
        raise PerdureError(f"The worker finds other examples in {data.folder or dataset} than the grid started with.")
    return found


def _share_backbone(job: Job) -> None:
    """Runs that leave the backbone as it was hold one file of it between them. A stored file never changes."""
    stored = Store(job.folder / MODEL).version().files.backbone
    ours, link = job.folder / MODEL / stored, job.folder / atomic.UNFINISHED.replace("*", "link")
    with suppress(OSError):  # not every file system has hard links
        first = min(job.out.glob(f"*/*/{MODEL}/{stored}"), key=lambda path: path.stat().st_mtime_ns)
        if not first.samefile(ours) and filecmp.cmp(first, ours, shallow=False):
            link.hardlink_to(first)
            link.replace(ours)
