"""The quick half of `make install-check`: the wheel's own files, with this environment's libraries."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    home = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", home, ROOT], check=True)
    with zipfile.ZipFile(next(home.glob("perdure-*.whl"))) as wheel:
        wheel.extractall(home / "site")
    return home / "site"


def files(package):
    paths = (path.relative_to(package) for path in package.rglob("*") if path.is_file())
    return {path for path in paths if not any(part.startswith((".", "__pycache__")) for part in path.parts)}


def test_the_wheel_has_every_file_and_does_the_main_job_outside_the_checkout(unpacked, tmp_path):
    assert files(unpacked / "perdure") == files(ROOT / "src/perdure")
    (tmp_path / "february/blue").mkdir(parents=True)
    (tmp_path / "february/blue/too large.ppm").write_bytes(b"P6 20000 12501 255 ")
    job = [sys.executable, Path(__file__).with_name("main_job.py")]
    ran = subprocess.run(job, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(unpacked)}, capture_output=True)
    assert ran.stdout.decode().strip() == str(unpacked / "perdure/__init__.py"), ran.stderr.decode()
    # Into a pipe, the messages are whole lines of plain text, with no bar and no library's warning.
    assert b"too large.ppm" in ran.stderr
    assert not any(mark in ran.stderr for mark in (b"\x1b", b"\r", b"Warning"))
