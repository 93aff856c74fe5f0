"""The trackers that a verb was asked to tell. They are checked before its work, and told after it."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from perdure import progress
from perdure.api.arguments import as_path
from perdure.errors import PerdureError
from perdure.files import atomic
from perdure.store.runs import GRID, MODEL, find_runs
from perdure.store.store import Store
from perdure.tracking import to_mlflow, traces
from perdure.tracking.traces import Trace

type Place = str | os.PathLike[str] | None
SQLITE = b"SQLite format 3"


class Trackers:
    def __init__(self, tensorboard: Place, mlflow: Place) -> None:
        self._writers: dict[str, Callable[[Trace], None]] = {}
        if tensorboard is not None:
            _check_installed("tensorboard", "tensorboard")
            folder = _writable(as_path(tensorboard, "--tensorboard"), "--tensorboard")
            self._writers["TensorBoard"] = partial(_to_tensorboard, folder)
        if isinstance(mlflow, str) and "://" in mlflow:
            _check_installed("mlflow", "mlflow")
            self._writers["MLflow"] = partial(_to_mlflow, mlflow)
        elif mlflow is not None:
            _check_installed("mlflow", "mlflow", "sqlalchemy", "alembic")
            self._writers["MLflow"] = partial(_to_mlflow, _database(as_path(mlflow, "--mlflow")))

    def tell_model(self, model: Path) -> None:
        self._tell(lambda: [traces.of_model(Store(model))] if model.exists() else [])

    def tell_runs(self, out: Path) -> None:
        """The finished runs of a run's folder or a grid's."""
        self._tell(lambda: [traces.of_run(x.audit()) for x in find_runs(out) if (x.path / MODEL).exists()])

    @contextmanager
    def telling_grid(self, out: Path) -> Iterator[None]:
        """One run that fails does not keep the others from being told."""
        try:
            yield
        finally:
            if (out / GRID).exists():
                self.tell_runs(out)

    def _tell(self, read: Callable[[], Iterable[Trace]]) -> None:
        """The work is done and stored by now, so a tracker that fails must not make it look failed."""
        for name, write in self._writers.items():
            try:
                for trace in read():
                    write(trace)
            except Exception as error:  # each store has its own
                cause = str(error).strip().partition("\n")[0].rstrip(".")
                progress.note(f"Could not write to {name}: {cause}. The next command that tracks there catches up.")


def _to_tensorboard(folder: Path, trace: Trace) -> None:
    from perdure.tracking import to_tensorboard

    to_tensorboard.write(folder, trace)


def _to_mlflow(store: str | Path, trace: Trace) -> None:
    if isinstance(store, Path):
        atomic.make_folder(store.parent)
        store = f"sqlite:///{store.resolve()}"
    to_mlflow.write(store, trace)


def _check_installed(extra: str, *libraries: str) -> None:
    if not all(map(find_spec, libraries)):
        raise PerdureError(f"--{extra} needs an extra: pip install 'perdure[{extra}]'")


def _writable(folder: Path, option: str) -> Path:
    nearest = next(place for place in (folder, *folder.absolute().parents) if os.path.lexists(place))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise PerdureError(f"{nearest} is not a folder that can be written to. Choose another {option}.")
    return folder


def _database(file: Path) -> Path:
    _writable(file.parent, "--mlflow")
    if file.is_dir():
        raise PerdureError(f"--mlflow takes a file or a URI, and {file} is a folder. Try {file / 'mlflow.db'}.")
    if file.exists():
        with atomic.explained(f"read {file}"), file.open("rb") as stream:
            if stream.read(len(SQLITE)) not in (b"", SQLITE):
                raise PerdureError(f"{file} is not a SQLite database. Choose another --mlflow.")
    return file
