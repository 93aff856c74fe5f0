"""A run's folder, and a grid's. docs/experiments.md describes the format."""

import io
import json
import os
from pathlib import Path

import numpy as np

from perdure.auditing.drift import Drift
from perdure.auditing.logits import Logits
from perdure.auditing.runs import Audit, Cost, Epoch, Inside, Setup, audit_logits
from perdure.errors import PerdureError
from perdure.files import atomic
from perdure.settings.spec import Spec

FORMAT = 1
RUN, GRID, MODEL, TASKS, CHECKPOINT = "run.json", "grid.json", "model", "tasks", "checkpoint.safetensors"
DIVERGED = "diverged"
"""An empty file that lets a run with other settings take the folder."""


class RunRecord(Spec):
    format: int = FORMAT
    setup: Setup
    libraries: dict[str, str]


class GridRecord(Spec):
    format: int = FORMAT
    runs: tuple[str, ...]
    """The runs' folders, in the order of the grid's file. The first of a protocol is its baseline."""


class TaskRecord(Spec):
    cost: Cost
    epochs: tuple[Epoch, ...]
    inside: Inside
    drift: Drift


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def setup(self) -> Setup:
        return read_record(self.path / RUN, RunRecord).setup

    def done(self, tasks: int) -> int:
        """How many of so many tasks have their results."""
        return next((task for task in range(tasks) if not self._file(f"{task}.json").exists()), tasks)

    def write_array(self, name: str, array: np.ndarray) -> None:
        content = io.BytesIO()
        np.save(content, array)
        atomic.make_folder(self.path / TASKS)
        atomic.write(self._file(f"{name}.npy"), content.getvalue())

    def write_task(self, task: int, logits: np.ndarray, record: TaskRecord) -> None:
        self.write_array(f"{task}-logits", logits)
        write_record(self._file(f"{task}.json"), record)

    def audit(self) -> Audit:
        setup = self.setup()
        if (done := self.done(setup.tasks)) < setup.tasks:
            raise PerdureError(
                f"The run in {self.path} has finished {done} of {setup.tasks} tasks. Repeat its command to resume it."
            )
        tasks, (labels, example_tasks) = range(setup.tasks), self._array("examples")
        shape = (len(labels), len(setup.classes))
        values = [self._array(f"{task}-logits", shape) for task in tasks]
        logits = Logits(values, labels, np.array(setup.class_tasks), example_tasks, self._array("untrained", shape))
        names = [f"{task}-first-epoch" for task in tasks]
        first_epochs = [self._array(name) if self._file(f"{name}.npy").exists() else None for name in names]
        records = [read_record(self._file(f"{task}.json"), TaskRecord) for task in tasks]
        cost = Cost(
            seconds=sum(record.cost.seconds for record in records),
            peak_bytes=max(record.cost.peak_bytes or 0 for record in records) or None,
            stored_bytes=records[-1].cost.stored_bytes,
        )
        more = {"setup": setup, "cost": cost, "epochs": [epoch for record in records for epoch in record.epochs]}
        more["inside"] = [record.inside for record in records]
        more["drift"] = [record.drift for record in records]
        return audit_logits(logits, setup.space, first_epochs).model_copy(update=more)

    def _file(self, name: str) -> Path:
        return self.path / TASKS / name

    def _array(self, name: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
        path = self._file(f"{name}.npy")
        with atomic.explained(f"read {path}", "Restore it from a backup."):
            try:
                array = np.asarray(np.load(path, mmap_mode="r"))
            except (ValueError, EOFError) as error:
                raise PerdureError(f"{path} is damaged. Restore it from a backup.") from error
        if shape and array.shape != shape:
            raise PerdureError(f"{path} has the shape {array.shape}, and this run needs {shape}.")
        return array


def find_runs(folder: Path) -> list[RunFolder]:
    """The run in a folder, a grid's finished runs in their order, or the runs in a folder's subfolders."""
    if (folder / RUN).exists():
        return [RunFolder(folder)]
    if (folder / GRID).exists():
        planned = [RunFolder(folder / name) for name in read_record(folder / GRID, GridRecord).runs]
        return [run for run in planned if (run.path / MODEL).exists()]
    return [RunFolder(path.parent) for path in sorted(folder.glob(f"*/{RUN}"))]


def model_folder(path: Path) -> Path:
    """A run's folder stands for the model that the run left in it."""
    if not os.path.isfile(path / RUN):  # noqa: PTH113 (this one never raises)
        return path
    if not (path / MODEL).exists():
        raise PerdureError(f"The run in {path} has not finished, so it has no model. Repeat its command to resume it.")
    return path / MODEL


def write_record(path: Path, record: Spec) -> None:
    atomic.write(path, record.model_dump_json(indent=1).encode())


def read_record[Record: Spec](path: Path, kind: type[Record]) -> Record:
    with atomic.explained(f"read {path}", "Check its permissions."):
        content = path.read_bytes()
    try:
        if (found := json.loads(content).get("format", FORMAT)) > FORMAT:
            raise PerdureError(f"{path} has format {found}, and this perdure reads up to {FORMAT}. Upgrade perdure.")
        return kind.model_validate_json(content)
    except (ValueError, TypeError, AttributeError) as error:
        raise PerdureError(f"{path} is damaged, or was not written by perdure.") from error
