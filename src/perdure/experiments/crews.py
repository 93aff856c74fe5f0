"""Who does a grid's runs on this machine: this process, or several that it starts."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import suppress
from typing import Protocol

import torch

from perdure import allocator, progress
from perdure.engine import devices
from perdure.errors import PerdureError
from perdure.experiments.job import Data, Job, Seat, do, do_as_worker
from perdure.scenarios.pool import Pool

CONTEXT = multiprocessing.get_context("spawn")
"""Neither CUDA nor torch's threads survive a fork."""


class Crew(Protocol):
    device: torch.device
    """For the checks that this process makes before any run."""

    def workers(self) -> list[str]:
        """The names of those that there are now."""

    def start(self, worker: str, job: Job) -> Future[None]:
        """A run that fails ends in a PerdureError. Any other error means that the worker was lost."""

    def close(self) -> None: ...


class Alone:
    def __init__(self, pools: Callable[[str], Pool], device: str | None) -> None:
        self.pools, self.device = pools, devices.pick(device)

    def workers(self) -> list[str]:
        return [""]

    def start(self, worker: str, job: Job) -> Future[None]:
        outcome = Future[None]()
        try:
            do(job, self.pools, self.device)
            outcome.set_result(None)
        except PerdureError as error:
            # Its traceback would keep the run's tensors through the next run.
            outcome.set_exception(type(error)(*error.args))
        return outcome

    def close(self) -> None:
        pass


class Processes:
    """Each has a pool of its own, since one death breaks a whole pool."""

    def __init__(self, count: int, data: Data, device: str | None) -> None:
        devices.pick(device)
        self.data, self.device, threads = data, torch.device("cpu"), max(1, torch.get_num_threads() // count)
        self._seats = {f"process {place + 1}": Seat(place, threads, device) for place in range(count)}
        self._pools: dict[str, ProcessPoolExecutor] = {}

    def workers(self) -> list[str]:
        return list(self._seats)

    def start(self, worker: str, job: Job) -> Future[None]:
        arguments = job, self.data, self._seats[worker]
        with suppress(KeyError, BrokenExecutor):
            return self._pools[worker].submit(do_as_worker, *arguments)
        self._pools[worker] = ProcessPoolExecutor(1, CONTEXT, _begin)
        return self._pools[worker].submit(do_as_worker, *arguments)

    def close(self) -> None:
        for pool in self._pools.values():
            pool.kill_workers()


def _begin() -> None:
    """The grid's own process speaks for this one, and decides when it stops. It must not outlive that."""

    def follow() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow, daemon=True).start()
    progress.logger.setLevel(logging.ERROR)
    allocator.keep_freed_memory()
