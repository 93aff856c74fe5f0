import os
import shutil
import sys
from collections import defaultdict

import numpy as np
import pytest
from api.journeys import TEXTS, run, snapshot, table, teach
from experiments.sets import quick, write_fashion
from nets.backbone_checks import offline
from nets.test_hub import save_text
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import perdure


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_fashion(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    """MLflow takes seconds to lay out a database, so the one that perdure makes of a first model is copied."""
    folder = tmp_path_factory.mktemp("first")
    with offline():
        perdure.learn(folder / "first", [[0], [1]], ["a", "b"], new=True, recipe="lda", mlflow=folder / "new/mlflow.db")
    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
    return folder / "new/mlflow.db"


@pytest.fixture
def trackers(tmp_path, empty_store, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "ours")
    monkeypatch.chdir(tmp_path)
    return {"tensorboard": tmp_path / "board", "mlflow": shutil.copy(empty_store, tmp_path / "mlflow.db")}


def told(trackers):
    """Each run's settings and its (step, value) pairs, as both libraries read them back."""
    from mlflow import MlflowClient

    client, found = MlflowClient(f"sqlite:///{trackers['mlflow']}"), []
    runs = client.search_runs([client.get_experiment_by_name("ours").experiment_id], order_by=["run_name"])
    assert [each.info.run_name for each in runs] == sorted(path.name for path in trackers["tensorboard"].iterdir())
    for each in runs:
        board, series = EventAccumulator(str(trackers["tensorboard"] / each.info.run_name)).Reload(), defaultdict(list)
        assert set(board.Tags()["scalars"]) == set(each.data.metrics) and each.info.status == "FINISHED"
        for name in each.data.metrics:
            series[name] = sorted((x.step, x.value) for x in client.get_metric_history(each.info.run_id, name))
            np.testing.assert_allclose([(x.step, x.value) for x in board.Scalars(name)], series[name], rtol=1e-6)
        (content,) = board.PluginTagToContent("hparams").values()
        settings = parse_session_start_info_plugin_data(content).hparams
        assert {key: settings[key].string_value for key in settings} == each.data.params
        found.append((each.data.params, series))
    return found


def test_a_run_is_told_once_however_often_its_command_is_repeated(tmp_path, data, trackers):
    for _ in range(2):
        audit = quick("er", tmp_path / "run", data, **trackers)
    ((settings, series),) = told(trackers)
    assert (settings["method"], settings["benchmark"]) == ("er", "fashion-mnist-3")
    assert series["final_accuracy"] == [(3, audit.final_accuracy)]
    assert series["task/2"] == [(2, audit.matrix[1][1]), (3, audit.matrix[2][1])]
    assert [step for step, _ in series["epoch/task/1"]] == list(range(1, 10))


def test_a_grid_tells_each_of_its_runs(tmp_path, data, trackers):
    text = 'benchmarks = "fashion-mnist-2"\nrecipes = ["lda"]\nseeds = [0, 1]\nset.backbone = "grey-pixels"'
    (tmp_path / "grid.toml").write_text(f"{text}\nset.image_size = 4")
    options = [word for name, place in trackers.items() for word in (f"--{name}", place)]
    ran = run("grid", tmp_path / "grid.toml", "--out", tmp_path / "out", "--data", data, "--json", *options)
    expected = [(str(each["setup"]["seed"]), [(2, each["final_accuracy"])]) for each in ran.json["runs"]]
    assert [(settings["seed"], series["final_accuracy"]) for settings, series in told(trackers)] == expected


def test_a_models_whole_log_is_told_with_no_input_class_or_path(tmp_path, trackers):
    model, names = tmp_path / "shop", ["secret-a", "secret-b", "secret-c"]
    save_text(tmp_path / "private/encoder")
    perdure.learn(
        model, ["the card", "pay late"], names[:2], new=True, recipe="lda", backbone=tmp_path / "private/encoder"
    )
    perdure.learn(model, ["where is my fee"], names[2:], **trackers)
    perdure.learn(model, ["my card"], ["secret-d"], dry_run=True, **trackers)
    perdure.rollback(model)
    assert not perdure.learn(model, ["the card"], ["secret-e"], **trackers).accepted
    ((settings, series),) = told(trackers)
    assert series["version"] == [(1, 1), (2, 2), (3, 1), (4, 1)] and series["refused"] == [(1, 0), (2, 0), (4, 1)]
    assert settings["backbone"] == "encoder"
    written = b"".join(path.read_bytes() for path in [trackers["mlflow"], *trackers["tensorboard"].glob("*/*")])
    assert [word for word in (b"secret-", b"the card", b"my fee", b"private/") if word in written] == []


@pytest.mark.parametrize("tracker", ["tensorboard", "mlflow"])
def test_a_missing_extra_or_a_bad_place_stops_the_command_before_any_work(tmp_path, monkeypatch, tracker):
    data = table(tmp_path / "data.csv", "ab")
    ran = run("learn", tmp_path / "model", data, *TEXTS, f"--{tracker}", data / "below")
    assert (ran.status, f"Choose another --{tracker}" in ran.err) == (2, True)
    monkeypatch.setitem(sys.modules, tracker, None)
    ran = run("learn", tmp_path / "model", data, *TEXTS, f"--{tracker}", tmp_path / "place")
    assert (ran.status, f"pip install 'perdure[{tracker}]'" in ran.err) == (2, True)
    assert list(snapshot(tmp_path)) == ["data.csv"]


def test_a_file_that_is_no_database_is_refused(tmp_path):
    data = table(tmp_path / "data.csv", "ab")
    ran = run("learn", tmp_path / "model", data, *TEXTS, "--mlflow", data)
    assert (ran.status, "not a SQLite database" in ran.err) == (2, True)


def test_a_tracker_that_fails_does_not_undo_or_hide_the_update(tmp_path, caplog):
    teach(tmp_path / "model", "ab", tensorboard=tmp_path / "board")
    (place,) = (tmp_path / "board").iterdir()
    shutil.rmtree(place)
    place.touch()
    assert teach(tmp_path / "model", "c", tensorboard=tmp_path / "board").version == 2
    assert "Could not write to TensorBoard" in caplog.text
