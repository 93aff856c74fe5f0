import numpy as np
import pytest
from api.journeys import run, snapshot, state
from experiments.sets import grid_file, quick
from scipy import stats

import perdure
from perdure.auditing.study import intransigence
from perdure.experiments import run as running


@pytest.fixture
def trained(monkeypatch):
    """The index of each task that is really trained."""
    found, epochs = [], running.epochs
    monkeypatch.setattr(running, "epochs", lambda *a: (found.append(a[2].index), epochs(*a))[1])
    return found


def test_a_shared_first_task_is_trained_once_and_results_equal_separate_runs(tmp_path, data, trained):
    file = grid_file(tmp_path, 'recipes = ["naive", "er", "ewc", "joint"]\nseeds = [0, 1]\nvary.ewc.strength = [1, 9]')
    study = perdure.grid(file, tmp_path / "out", data=data)
    assert [each.name for each in study.variants] == [
        "finetune",
        "er",
        "ewc ewc.strength=1.0",
        "ewc ewc.strength=9.0",
        "joint",
    ]
    assert np.bincount(trained).tolist() == [2, 10, 10]
    alone = quick("ewc", tmp_path / "alone", data, settings={"strength": 9}, seed=1)
    shared = study.runs[study.variants[3].runs[1]]
    assert (shared.matrix, shared.epochs) == (alone.matrix, alone.epochs)
    assert state(tmp_path / shared.path / "model") == state(tmp_path / "alone/model")
    gaps = np.array(study.runs[-1].matrix, float).diagonal() - np.array(alone.matrix, float).diagonal()
    assert shared.intransigence == pytest.approx(gaps.mean())


def test_finished_runs_are_skipped_and_comparisons_are_paired(tmp_path, data, trained):
    out, recipes = tmp_path / "out", 'recipes = ["naive", "er"]\norders = [0, 5]\n'
    assert run("grid", grid_file(tmp_path, recipes), "--out", out, "--data", data).status == 0
    before = snapshot(out / "er")
    trained.clear()
    done = run("grid", grid_file(tmp_path, recipes + "seeds = [0, 1]"), "--out", out, "--data", data, "--json")
    assert ("Skipped 4 of 8" in done.err, trained.count(2)) == (True, 4)
    assert before.items() <= snapshot(out / "er").items()
    assert run("audit", out, "--json").json == done.json

    [comparison] = done.json["comparisons"]
    finals = [[done.json["runs"][k]["final_accuracy"] for k in each["runs"]] for each in done.json["variants"]]
    found = comparison["differences"]
    interval = stats.ttest_rel(finals[1], finals[0]).confidence_interval()
    assert (found["final_accuracy"]["low"], found["final_accuracy"]["high"]) == pytest.approx(tuple(interval))
    assert found["final_accuracy"]["mean"] == pytest.approx(
        found["learning_accuracy"]["mean"] + found["retention"]["mean"]
    )
    assert [(pair["seed"], pair["order"]) for pair in comparison["pairs"]] == [(0, 0), (0, 5), (1, 0), (1, 5)]
    assert "Points against er, paired" in run("audit", out / "er", out / "naive").out


def test_a_run_that_fails_does_not_stop_the_others(tmp_path, data):
    file = grid_file(tmp_path, 'recipes = [{recipe = "naive", set = {lr = 1e30, optimiser = "sgd"}}, "er"]')
    done = run("grid", file, "--out", tmp_path / "out", "--data", data)
    assert (done.status, "1 of 2 runs failed" in done.err) == (2, True)
    assert [each.name for each in perdure.compare(tmp_path / "out").variants] == ["er"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('recipes = "er"\nseed = [0]', "Did you mean 'seeds'"),
        ("recipes = []", "recipes"),
        ('recipes = ["er", "ecw"]', "Did you mean 'ewc'"),
        ('recipes = ["er", "si"]\nvary.memory.sise = [1]', "no recipe can take the setting 'memory.sise'"),
        ('recipes = "er"\nvary.epochs = 3', "needs a list"),
        ('recipes = "er"\nvary.epochs = [3, 0]', "train.epochs cannot be 0"),
        ('recipes = "er"\nvary.seed = [1, 2]', "List them as seeds"),
        ('recipes = "er"\nvary.backbone = ["convnet", "ngrams"]', "takes texts"),
        ('recipes = "er"\nscenarios = ["class", "domain"]', "equally many classes"),
        (f'recipes = "er"\nseeds = {list(range(200))}\norders = {list(range(200))}', "limit is 10,000"),
    ],
    ids=range(10),
)
def test_a_fault_in_any_run_is_refused_before_the_first_starts(tmp_path, data, text, cause):
    done = run("grid", grid_file(tmp_path, text, ""), "--out", tmp_path / "out", "--data", data)
    assert (done.status, cause in done.err) == (2, True), done.err
    assert not (tmp_path / "out").exists()


def test_intransigence_is_against_the_joint_run_with_the_same_settings(tmp_path, data):
    file = grid_file(tmp_path, 'recipes = ["joint", "naive"]\nvary.lr = [1.0, 0.003]')
    slow, fast, _, naive = perdure.grid(file, tmp_path / "out", data=data).runs
    assert slow.intransigence == fast.intransigence == 0
    assert naive.intransigence == intransigence(naive, fast) != intransigence(naive, slow)


def test_a_file_that_would_hide_finished_runs_is_refused(tmp_path, data):
    perdure.grid(grid_file(tmp_path, 'recipes = "naive"'), tmp_path / "out", data=data)
    done = run("grid", grid_file(tmp_path, 'recipes = "er"'), "--out", tmp_path / "out", "--data", data)
    assert (done.status, "holds a different grid" in done.err) == (2, True)
