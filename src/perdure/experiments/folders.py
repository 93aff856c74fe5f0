"""Output folders: each holds one run or one grid, and has one writer."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from perdure.auditing.runs import Setup
from perdure.data.files import children
from perdure.engine.learner import libraries
from perdure.errors import DivergedError, PerdureError, listing
from perdure.files import atomic
from perdure.store.runs import CHECKPOINT, DIVERGED, MODEL, RUN, TASKS, RunFolder, RunRecord, TaskRecord, write_record
from perdure.store.store import LOCK


class BusyError(PerdureError):
    """Another process is working on the run."""


class Unwritten(RunFolder):
    """A run's folder, for those of its processes that leave the writing to the first."""

    def write_array(self, name: str, array: np.ndarray) -> None:
        pass

    def write_task(self, task: int, logits: np.ndarray, record: TaskRecord) -> None:
        pass


def check_empty(out: Path, what: str) -> None:
    with atomic.explained(f"use {out} for the {what}", "Choose another --out."):
        if out.is_file():
            raise PerdureError(f"{out} is a file. Give --out a folder.")
        found = [path.name for paths in children(out) for path in paths if path.name != LOCK] if out.exists() else []
    if found:
        raise PerdureError(f"{out} holds {listing(found, 3)}, and no {what}. Give --out a new or empty folder.")


def check(out: Path, setup: Setup) -> None:
    """Refuse a folder that holds anything but this very run."""
    if not (out / RUN).exists():
        return check_empty(out, "run")
    theirs, ours = (each.model_dump(mode="json") for each in (RunFolder(out).setup(), setup))
    if theirs == ours or (out / DIVERGED).exists():
        return None
    if theirs["method"] == ours["method"] and theirs["preset"] == ours["preset"]:
        theirs, ours = (each | each["settings"] for each in (theirs, ours))
    derived = ("settings", "classes", "class_tasks", "tasks", "order")
    changes = [
        "other data" if key == "data" else f"{key} {theirs.get(key)!r}, not {ours[key]!r}"
        for key in ours
        if key not in derived and theirs.get(key) != ours[key]
    ]
    raise PerdureError(f"{out} holds a different run, with {'; '.join(changes[:4])}. Choose another --out.")


@contextmanager
def claimed(out: Path, setup: Setup) -> Iterator[RunFolder]:
    with atomic.explained(f"write the run in {out}", "Mend that, and repeat the command to resume."):
        atomic.make_folder(out)
        try:
            held = FileLock(out / LOCK, timeout=0).acquire()
        except Timeout as error:
            raise BusyError(f"Another process is working on the run in {out}.") from error
        with held:
            check(out, setup)
            if (out / DIVERGED).exists():
                shutil.rmtree(out / TASKS, ignore_errors=True)
                (out / CHECKPOINT).unlink(missing_ok=True)
            if (out / DIVERGED).exists() or not (out / RUN).exists():
                write_record(out / RUN, RunRecord(setup=setup, libraries=libraries()))
                (out / DIVERGED).unlink(missing_ok=True)
            try:
                yield RunFolder(out)
            except DivergedError:
                (out / DIVERGED).touch()
                raise
            finally:
                sweep(out)


def sweep(out: Path) -> None:
    """Remove what a kill may have left, since a checkpoint can hold inputs."""
    for path in (*out.glob(atomic.UNFINISHED), *([out / CHECKPOINT] if (out / MODEL).exists() else [])):
        with suppress(OSError):
            path.unlink()
