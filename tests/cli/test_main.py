"""What only a real process shows: its imports, pipes and signals."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from api.journeys import TEXTS, run, snapshot, table, teach

import perdure

PERDURE = [sys.executable, "-m", "perdure"]
NOBODY = 65534


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for names in ("ab", "é猫"):
        teach(tmp_path / "model", names)


@contextmanager
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        yield pipe


@pytest.mark.parametrize("words", ["--help", "log model", "rollback model", "classes model", "report model -o r.html"])
def test_the_quick_commands_never_import_torch(words):
    ran = subprocess.run([sys.executable, "-X", "importtime", *PERDURE[1:], *words.split()], capture_output=True)
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.decode().splitlines()}
    assert ran.returncode == 0
    assert "typer" in imported and "torch" not in imported
    assert words != "--help" or not {"numpy", "perdure.settings.spec"} & imported


def test_a_reader_that_has_had_enough_is_no_error(tmp_path):
    run("learn", "texts", table(tmp_path / "data.csv", "ab", 300), *TEXTS)
    with closed_pipe() as pipe:
        ran = subprocess.run([*PERDURE, "predict", "texts", "data.csv"], stdout=pipe, stderr=subprocess.PIPE)
    assert (ran.returncode, [line[:8] for line in ran.stderr.splitlines()]) == (0, [b"Unknown:"])


def test_a_stop_that_a_library_swallows_comes_again(monkeypatch):
    def swallowing(**options):
        with contextlib.suppress(BaseException):
            signal.raise_signal(signal.SIGTERM)
        for _ in range(1000):
            time.sleep(0.01)

    monkeypatch.setattr("perdure.cli.app", swallowing)
    monkeypatch.setattr("perdure.cli.SECONDS_TO_STOP", 0.2)
    assert run().status == 128 + signal.SIGTERM


def test_a_refusal_keeps_its_status_when_nobody_reads_results_or_messages(tmp_path):
    data = table(tmp_path / "data.csv", "abc", 90, shuffled=True)
    data.write_text(f"A title, which earns a note\n{data.read_text()}")
    with closed_pipe() as pipe:
        assert subprocess.run([*PERDURE, "learn", "texts", data, *TEXTS], stdout=pipe, stderr=pipe).returncode == 3


def test_results_that_cannot_be_written_are_an_error():
    with Path("model/perdure.json").open() as read_only:
        ran = subprocess.run([*PERDURE, "log", "model"], stdout=read_only, stderr=subprocess.PIPE, text=True)
    assert (ran.returncode, len(ran.stderr.splitlines())) == (1, 1)
    assert "could not be written" in ran.stderr


def test_a_console_without_a_names_letters_spells_them_out():
    ran = subprocess.run(
        [*PERDURE, "classes", "model"], capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert ran.stdout.split() == [b"a", b"b", rb"\xe9", rb"\u732b"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_creation_ends_quietly_and_leaves_nothing(tmp_path, stop):
    words = [
        "learn",
        "new",
        table(tmp_path / "data.csv", "ab"),
        "--new",
        "--recipe",
        "finetune",
        "--backbone",
        "ngrams",
    ]
    before = snapshot(tmp_path)
    with subprocess.Popen(
        [*PERDURE, *words, "--set", "epochs=9999"],
        stderr=subprocess.PIPE,
        # A test run in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not (tmp_path / ".new.creating/model/incoming").exists():
            time.sleep(0.02)
        process.send_signal(stop)
        try:
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert (process.returncode, snapshot(tmp_path)) == (128 + stop, before)
    assert b"Traceback" not in errors


@contextmanager
def unprivileged():
    """Root may write anywhere, so it becomes another user for a moment."""
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


def test_a_folder_that_cannot_be_written_still_serves_and_says_why_it_cannot_change():
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        run("learn", home / "model", table(home / "data.csv", "ab"), *TEXTS)
        perdure.report(home / "model", home / "r.html")
        run("predict", home / "model", "--text", "x")
        for path in (*home.rglob("*"), home):
            path.chmod(0o555)
        with unprivileged():
            served = run("predict", home / "model", "--text", "x")
            refused = [
                run("learn", home / "model", home / "data.csv"),
                run("learn", home / "other", home / "data.csv", *TEXTS),
                run("report", home / "model", "-o", home / "r.html"),
            ]
    assert served.status == 0
    assert [(ran.status, "Permission denied" in ran.err and name in ran.err) for ran in refused] == [(2, True)] * 3
