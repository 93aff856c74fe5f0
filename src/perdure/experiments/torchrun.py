"""A run that torchrun starts as several processes: how they meet, what they refuse, and how they fail."""

import atexit
import itertools
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import torch
from torch import distributed

from perdure import progress
from perdure.core import ranks
from perdure.core.method import Method
from perdure.core.streams import stream
from perdure.core.task import Inputs
from perdure.engine import devices
from perdure.engine.learner import Learner, libraries
from perdure.errors import PerdureError, ToldError
from perdure.experiments.experiment import Experiment
from perdure.launcher import launched_rank
from perdure.methods import registry
from perdure.methods.merging.experts import Experts
from perdure.methods.projection.owm import Owm
from perdure.settings.spec import Kind
from perdure.store.runs import RUN

_calls = itertools.count()


@contextmanager
def together(device: str | None) -> Iterator[torch.device]:
    """This process's device. Inside, the first process alone writes notes, and the first to fail tells why."""
    if launched_rank() is None:
        yield devices.pick(device)
        return
    board, key, level = _board(), f"failure {next(_calls)}", progress.logger.level
    try:
        where = _own_device(device)
        if not distributed.is_initialized():
            distributed.init_process_group("cpu:gloo,cuda:nccl" if where.type == "cuda" else "gloo")
            atexit.register(_leave)
        with ranks.joined(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Grad strides do not match")  # it compares those of length 1 too
            progress.logger.setLevel(logging.ERROR if ranks.rank else level)
            yield where
    except PerdureError as error:
        _raise_if_told(board, key, str(error))
        raise
    except RuntimeError as error:
        # gloo has no class of its own for a connection that has closed.
        if not (isinstance(error, distributed.DistError) or "gloo" in str(error)):
            raise
        lost = f"Lost another process of the run. Repeat the command to resume. torch says: {error}"
        _raise_if_told(board, key, lost)
        raise PerdureError(lost) from error
    finally:
        progress.logger.setLevel(level)


def check(experiment: Experiment) -> None:
    """Refuse what several processes would not do as one does."""
    if ranks.count == 1:
        return
    name = experiment.setup.method
    if why := _obstacle(registry.find(name), experiment.pool.kind):
        raise PerdureError(f"{name} cannot run under torchrun: {why}. Run it in one process, or many runs as a grid.")
    ours = {"data": experiment.setup.data, "libraries": libraries(), "settings": experiment.setup.model_dump_json()}
    first, *others = ranks.gathered(ours)
    for rank, theirs in enumerate(others, 1):
        if differing := [what for what in first if first[what] != theirs[what]]:
            raise PerdureError(
                f"The processes of rank 0 and {rank} differ in their {differing[0]}. "
                "Give every machine the same command, environment and data."
            )


def check_shared(out: Path) -> None:
    """Once the first process has claimed the folder."""
    ranks.gathered(None)
    if not all(seeing := ranks.gathered((out / RUN).exists())):
        raise PerdureError(
            f"The process of rank {seeing.index(False)} does not see {out}. Give --out a folder that all share."
        )


@torch.no_grad()
def note_dropout(learner: Learner, inputs: Inputs) -> None:
    """Dropout has many forms, and each gives two answers for one input."""
    if ranks.count == 1 or learner.method.frozen:
        return
    net = learner.net
    with stream(0), net.measuring(dropout=True):
        first, second = (net.features(inputs[torch.arange(2)].to(net.device)) for _ in range(2))
    if not torch.allclose(first, second):
        progress.note(
            "This backbone has dropout, and each process draws its own. "
            "So results will differ from a single process's, as they would with another seed."
        )


def _obstacle(method: type[Method], kind: Kind) -> str | None:
    if not method.__module__.startswith("perdure."):
        return "only perdure's own methods have been checked against a single process"
    if issubclass(method, Owm) and kind == "text":
        return "it follows each call of a layer, and texts reach a layer in groups that depend on the whole batch"
    return "it trains a task vector in passes of its own" if issubclass(method, Experts) else None


def _raise_if_told(board: distributed.Store, key: str, message: str) -> None:
    """Leave word of a failure, unless another process has left its own."""
    ours = told = f"{launched_rank()} {message}"
    with suppress(distributed.DistError):  # the board goes when the first machine does
        told = board.compare_set(key, "", ours).decode()
    if told != ours:
        raise ToldError(told.partition(" ")[2])


@cache
def _board() -> distributed.Store:
    """Where a process can leave word without waiting for the others."""
    store, _, _ = next(distributed.rendezvous("env://"))
    return distributed.PrefixStore(f"perdure {os.environ.get('TORCHELASTIC_RESTART_COUNT')}", store)


def _own_device(name: str | None) -> torch.device:
    if (device := devices.pick(name)).type != "cuda":
        return device
    if device.index is not None:
        raise PerdureError(f"Under torchrun each process takes a GPU of its own, so use --device cuda, not {name}.")
    torch.cuda.set_device(device := devices.pick(f"cuda:{os.environ['LOCAL_RANK']}"))
    return device


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()
