"""Grids on several processes: those of --jobs, and a real Dask scheduler's workers."""

import json
import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import dask
import pytest
from api import processes
from api.journeys import run, state
from distributed import Client
from experiments.fates import EPOCHS, doomed, mortal
from experiments.launching import PATIENCE, reserved_port, started
from experiments.sets import grid_file

import perdure
from perdure.engine.learner import libraries
from perdure.experiments import cluster, crews

RECIPES = 'recipes = ["er", "si"]'


def check_only_one_epoch_was_lost(done, home, local):
    assert (done.status, done.err.count("Lost ")) == (0, 1), done.err
    assert (home / "er.epochs").read_text().splitlines() == EPOCHS[:5] + EPOCHS[4:]
    assert (home / "si.epochs").read_text().splitlines() == EPOCHS
    for ours, theirs in zip(perdure.compare(home / "out").runs, local.runs, strict=True):
        assert ours.model_dump(exclude={"cost", "path"}) == theirs.model_dump(exclude={"cost", "path"})
        assert state(Path(ours.path, "model")) == state(Path(theirs.path, "model"))


@pytest.fixture(scope="module")
def local(tmp_path_factory, data):
    home = tmp_path_factory.mktemp("local")
    return perdure.grid(grid_file(home, RECIPES), home / "out", data=data)


@pytest.fixture
def grid(tmp_path, data):
    def command(*more, out=tmp_path / "out", data=data):
        return run("grid", grid_file(tmp_path, RECIPES), "--out", out, "--data", data, *more)

    return command


@pytest.fixture
def scheduler(tmp_path):
    """Its address, once it has two workers."""
    home = tmp_path / "dask"
    home.mkdir()
    quiet = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    quiet += ("--scheduler-file", home / "scheduler.json")
    with ExitStack() as stack:
        stack.enter_context(started(home / "scheduler.log", "dask", "scheduler", "--port", 0, *quiet))
        for name in "ab":
            options = ("--no-nanny", "--nthreads", 1, "--memory-limit", 0, "--local-directory", home / name)
            stack.enter_context(started(home / f"{name}.log", "dask", "worker", *options, *quiet))
        deadline = time.monotonic() + PATIENCE
        while not (home / "scheduler.json").exists():
            assert time.monotonic() < deadline, (home / "scheduler.log").read_text()
            time.sleep(0.1)
        with Client(scheduler_file=home / "scheduler.json", timeout=PATIENCE) as client:
            client.wait_for_workers(2, PATIENCE)
        yield json.loads((home / "scheduler.json").read_text())["address"]


def test_a_cluster_refuses_unfit_workers_and_loses_one_epoch_with_a_worker(
    tmp_path, data, scheduler, grid, local, monkeypatch
):
    """One cluster serves every check, since starting it is most of the cost."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").symlink_to(data)
    refusals = {"'cuda:99' cannot be used": grid("--scheduler", scheduler, "--device", "cuda:99")}
    if os.path.exists(own := "/proc/self/cwd"):  # noqa: PTH110 (a path that leads elsewhere in each process)
        refusals[f"does not see the same {own}"] = grid("--scheduler", scheduler, out=f"{own}/out")
        refusals[f"does not see {own}/data"] = grid("--scheduler", scheduler, data=f"{own}/data")
    with monkeypatch.context() as patch:
        patch.setattr(cluster, "libraries", lambda: libraries() | {"perdure": "99"})
        refusals["and this process has perdure 99"] = grid("--scheduler", scheduler)
    for cause, done in refusals.items():
        assert (done.status, cause in done.err, "tcp://127.0.0.1" in done.err) == (2, True, True), done.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dask", "data", "grid.toml"]

    monkeypatch.setattr(cluster, "do_as_worker", mortal)
    done = grid("--scheduler", scheduler, out="out", data="data")
    check_only_one_epoch_was_lost(done, tmp_path, local)
    assert len({line.rpartition(" on ")[2] for line in done.err.splitlines()[:2]}) == 2


def test_local_processes_lose_one_epoch_with_a_process(tmp_path, grid, local, monkeypatch):
    monkeypatch.setattr(crews, "CONTEXT", processes.CONTEXT)
    monkeypatch.setattr(crews, "do_as_worker", mortal)
    check_only_one_epoch_was_lost(grid("--jobs", 2), tmp_path, local)


def test_a_run_that_kills_every_worker_is_given_up(grid, monkeypatch):
    monkeypatch.setattr(crews, "CONTEXT", processes.CONTEXT)
    monkeypatch.setattr(crews, "do_as_worker", doomed)
    done = grid("--jobs", 2)
    assert (done.status, done.err.count("Lost "), "2 of 2 runs failed" in done.err) == (2, 6, True)


def test_a_scheduler_that_does_not_answer_is_named(tmp_path, grid):
    with reserved_port() as port, dask.config.set({"distributed.comm.timeouts.connect": 0.2}):
        done = grid("--scheduler", f"tcp://127.0.0.1:{port}")
    assert (done.status, f"No Dask scheduler answers at tcp://127.0.0.1:{port}" in done.err) == (2, True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--scheduler", ""), "--scheduler is empty"),
        (("--scheduler", "tpc://127.0.0.1:0"), "Could not use the scheduler 'tpc://"),
        (("--scheduler", "", "--jobs", 2), "Choose one"),
        (("--jobs", 0), "at least 1"),
    ],
)
def test_bad_options_are_named(grid, options, cause):
    done = grid(*options)
    assert (done.status, cause in done.err) == (2, True), done.err


def test_a_missing_extra_gives_its_install_command(grid, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    done = grid("--scheduler", "")
    assert (done.status, "pip install 'perdure[dask]'" in done.err) == (2, True)
