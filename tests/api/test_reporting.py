import subprocess
import sys

import numpy as np
import pytest
from reports.made_runs import make_grid, make_run

import perdure
from perdure import PerdureError


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_grid(tmp_path / "grid", {"a": {}}, seeds=2)
    make_run(tmp_path / "run")
    (tmp_path / "matrix.csv").write_text("90\n50,80\n")
    return tmp_path


@pytest.mark.parametrize(
    ("path", "out"),
    [
        ("matrix.csv", "matrix.csv"),
        ("matrix.csv", "link.csv"),
        ("run", "run/run.json"),
        ("run", "run/tasks/0.json"),
        ("run", "run/model/report.html"),
        ("run", "run/checkpoint.safetensors"),
        ("run", "run/writer.lock"),
        ("run", "run/perdure.json"),
        ("grid", "grid/grid.json"),
        ("grid", "grid/0-1/tasks/0-logits.npy"),
        ("grid", "elsewhere/0.json"),
        ("matrix.csv", "run/tasks/examples.npy"),
    ],
)
def test_a_report_overwrites_neither_its_input_nor_a_run(home, path, out):
    (home / "link.csv").symlink_to("matrix.csv")
    (home / "grid/0-0/tasks").rename(home / "elsewhere")
    (home / "grid/0-0/tasks").symlink_to(home / "elsewhere")
    before = contents(home)
    with pytest.raises(PerdureError, match="would overwrite"):
        perdure.report(path, out)
    assert contents(home) == before


def test_a_report_may_live_beside_the_runs_and_be_written_again(home):
    (home / "grid/grid.json").unlink()
    first = perdure.report("grid", "grid/report.html").read_text()
    assert "2 runs of 1 variant" in first
    assert perdure.report("grid", "grid/report.html").read_text() == first
    assert "A single seed" in perdure.report("run", "run/report.html").read_text()


def test_what_has_no_such_report_is_told_why(home):
    (home / "empty").mkdir()
    (home / "run/tasks/2.json").unlink()
    inputs = np.repeat(np.eye(2, dtype="float32") * 9, 20, axis=0) + np.random.default_rng(0).random((40, 2), "float32")
    perdure.learn("model", inputs, ["a"] * 20 + ["b"] * 20, new=True, recipe="lda")
    for path, why in {"empty": "holds no run", "run": "finished 2 of 3 tasks", "model": "is a model"}.items():
        with pytest.raises(PerdureError, match=why):
            perdure.report(path, "tables.csv")
    assert not (home / "tables.csv").exists()


def test_a_grid_is_reported_without_torch(home):
    code = "import sys, perdure; perdure.report('grid', 'r.html'); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
