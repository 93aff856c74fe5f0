"""The workers of a Dask scheduler, as a grid's crew.

Each run is sent to a named worker, so that no worker has two at once, however many threads it was started with.
"""

import itertools
import secrets
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from perdure import progress
from perdure.engine.learner import libraries
from perdure.errors import PerdureError
from perdure.experiments.job import Data, Job, Seat, do_as_worker
from perdure.files import atomic

SECONDS_BETWEEN_LOOKS = 1.0


class _LeftError(Exception):
    """A worker left while it was being checked."""


class Cluster:
    device = torch.device("cpu")

    def __init__(self, address: str, out: Path, data: Data, device: str | None) -> None:
        # A worker has a current folder of its own.
        self.out, self.data = out.absolute(), replace(data, folder=data.folder and data.folder.absolute())
        self.address, self._device = address, device
        self._client = _connect(address)
        self._seats: dict[str, tuple[str, Seat]] = {}
        """Each fit worker's machine, and its share of it."""
        self._unfit: set[str] = set()
        self._given: dict[str, Future[None]] = {}
        self._begun = self._waiting = False

    def workers(self) -> list[str]:
        """It waits for one. An unfit one is an error before any run has started, and is left out after."""
        with self._connected():
            self._take_stock()
            while not (self._seats or self._begun):
                time.sleep(SECONDS_BETWEEN_LOOKS)
                self._take_stock()
        return list(self._seats)

    def start(self, worker: str, job: Job) -> Future[None]:
        self._begun, job = True, replace(job, out=self.out)
        with self._connected():
            executor = self._client.get_executor(workers=[worker], pure=False)
            self._given[worker] = executor.submit(do_as_worker, job, self.data, self._seats[worker][1])
        return self._given[worker]

    def close(self) -> None:
        self._client.close()

    def _take_stock(self) -> None:
        present = self._client.sync(self._client.scheduler.identity, n_workers=-1)["workers"]
        for worker in self._seats.keys() - present.keys():
            del self._seats[worker]
            if worker in self._given:
                # Dask would hold the task until a worker with that address came back.
                self._given.pop(worker).cancel()
        for worker in sorted(present.keys() - self._seats.keys() - self._unfit):
            with suppress(_LeftError):
                self._admit(worker, present[worker]["host"], present[worker]["nthreads"])
        if not self._seats and not self._waiting:
            progress.note(f"Waiting for a worker to join {self.address}.")
        self._waiting = not self._seats

    def _admit(self, worker: str, host: str, threads: int) -> None:
        taken = {seat.place for machine, seat in self._seats.values() if machine == host}
        seat = Seat(next(place for place in itertools.count() if place not in taken), threads, self._device)
        if not (fault := self._fault(worker, seat)):
            self._seats[worker] = host, seat
        elif self._begun:
            self._unfit.add(worker)
            progress.note(f"The worker {worker} gets no run. {fault}")
        else:
            raise PerdureError(f"The worker {worker} cannot take part. {fault}")

    def _fault(self, worker: str, seat: Seat) -> str | None:
        # Until the versions agree, only the standard library's functions can be asked for.
        for name, ours in libraries().items():
            if (theirs := self._ask(worker, metadata.version, name)) != ours:
                found = f"{name} {theirs}" if isinstance(theirs, str) else f"no {name}"
                return f"It has {found}, and this process has {name} {ours}. Give all the same environment."
        home = next(folder for folder in (self.out, *self.out.parents) if folder.exists())
        with _marked(home) as mark:
            if self._ask(worker, Path.exists, mark) is not True:
                return f"It does not see the same {home}. Give --out a folder that all machines share."
        if self.data.folder and self._ask(worker, Path.exists, self.data.folder) is not True:
            return f"It does not see {self.data.folder}. Give --data a path that is the same on all machines."
        answer = self._ask(worker, Seat.pick, seat)
        return str(answer) if isinstance(answer, Exception) else None

    def _ask(self, worker: str, function: Callable[..., Any], *arguments: object) -> Any:
        """What the function returns or raises there."""
        answer = self._client.run(function, *arguments, workers=[worker], on_error="return")[worker]
        if isinstance(answer, Exception) and worker not in self._client.nthreads():
            raise _LeftError
        return answer

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except (OSError, CancelledError, RuntimeError, AttributeError) as error:
            if not isinstance(error, OSError) and self._client.status == "running":
                raise
            raise PerdureError(
                f"Lost the Dask scheduler at {self.address}. Start it again, and repeat the command to resume."
            ) from error


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise PerdureError("--scheduler needs an extra: pip install 'perdure[dask]'") from error
    advice = "Give the address that `dask scheduler` prints, such as tcp://10.0.0.1:8786."
    if not address.strip():
        raise PerdureError(f"--scheduler is empty. {advice}")
    try:
        return Client(address, set_as_default=False)
    except OSError as error:
        raise PerdureError(f"No Dask scheduler answers at {address}. {advice}") from error
    except Exception as error:  # Dask has several for an address that it cannot use
        raise PerdureError(f"Could not use the scheduler {address!r}: {str(error).rstrip('.')}. {advice}") from error


@contextmanager
def _marked(folder: Path) -> Iterator[Path]:
    """A file that only this very folder has."""
    mark = folder / f".perdure-{secrets.token_hex(8)}"
    with atomic.explained(f"write in {folder}", "Choose another --out."):
        mark.touch()
    try:
        yield mark
    finally:
        mark.unlink()
