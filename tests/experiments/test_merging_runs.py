from pathlib import Path

import numpy as np
import pytest
from api.journeys import run
from experiments.sets import write_fashion

import perdure
from perdure.auditing.matrix import figures
from perdure.datasets.catalogue import load
from perdure.experiments.grid_file import cells
from perdure.nets.vision import Vit
from perdure.reports.experiments import experts
from perdure.scenarios.spec import CMM_CLASSES
from perdure.store.store import Store

GRIDS = Path(__file__).parents[2] / "benchmarks" / "grids"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_a_grid_shares_its_prefix_and_backbone_and_shows_experts_coefficients_and_budgets(tmp_path, clip, monkeypatch):
    (tmp_path / "grid.toml").write_text(f"""
        benchmarks = "fashion-mnist-2"
        seeds = [0, 1]
        recipes = [{{ recipe = "cmm", vary = {{ normalise = ["none", "global"] }} }}]
        [set]
        backbone = '{clip}'
        experts.budgets = [1, 3]
        train.lr = 0.01
        benchmark = {{ watched = 0, test_per_class = 3, train_per_class = 6 }}
    """)
    write_fashion(tmp_path)
    calls, tokens, out = [], Vit.tokens, tmp_path / "out"
    perdure.run(
        "cmm", "fashion-mnist-1", zero := tmp_path / "zero", data=tmp_path, backbone=clip, settings={"budgets": 0}
    )
    monkeypatch.setattr(Vit, "tokens", lambda *args: calls.append(1) or tokens(*args))
    done = run("grid", tmp_path / "grid.toml", "--out", out, "--data", tmp_path)
    study = perdure.compare(out)
    assert len(calls) <= 6 * 10  # at most once for each training image, and the first run encoded the scored ones
    assert f"Task 2 of 2: {study.runs[0].final_accuracy:.1%}" in done.err
    assert "Tasks by their budget" in done.out and "among all classes" in done.out
    assert perdure.audit(zero).untrained_accuracy == perdure.audit(zero).final_accuracy
    files = [Path(x.path, "model", Store(Path(x.path, "model")).version().files.backbone) for x in study.runs]
    assert len({file.stat().st_ino for file in files}) == 1
    for each in study.runs:
        assert each.inside[0].expert.accuracy == each.matrix[0][0]
        assert np.isfinite(np.array(each.label_spaces["all"].matrix, float)).all()
        assert each.final_accuracy == pytest.approx(each.learning_accuracy + each.backward_transfer / 2)
    plain, scaled = ([study.runs[place] for place in variant.runs] for variant in study.variants)
    assert [x.inside[1].expert.coefficients.effective for x in scaled] == pytest.approx([0.4, 0.4])
    # Under seed 0 the first task has one epoch, and under seed 1 the second.
    short = [50 * (runs[0].matrix[1][0] + runs[1].matrix[1][1]) for runs in (plain, scaled)]
    row = experts.by_budget({"plain": plain, "scaled": scaled}).rows[2]
    assert [row[1].value, row[4].value, row[5].value] == pytest.approx([1, short[1], short[1] - short[0]])
    for path in (out, plain[0].path):
        page = perdure.report(path, tmp_path / "report.html").read_text()
        assert "Effective share" in page and "project.weight" in page
    assert f"{plain[0].inside[1].expert.coefficients.effective:.3f}" in run("audit", plain[0].path).out


def test_a_frozen_head_on_the_cache_scores_as_its_served_model_does(tmp_path, clip):
    write_fashion(tmp_path)
    result = perdure.run("lda", "fashion-mnist-2", tmp_path / "run", data=tmp_path, backbone=clip)
    data = load("fashion-mnist", tmp_path)
    served = perdure.evaluate(
        tmp_path / "run", list(data.test.images[..., 0]), np.array(data.classes)[data.test.labels]
    )
    assert result.final_accuracy == pytest.approx(served.accuracy) and served.accuracy > 0.5
    assert len(list(tmp_path.glob("cache/perdure/prefixes/*/*/*.tokens"))) == len(data.train.labels) + served.interval.n


@pytest.mark.parametrize("preset", ["paper", "reduced"])
def test_the_grid_files_cross_what_the_study_needs(preset):
    main, stress = (
        [cell.recipe.values() for cell in cells(GRIDS / f"cmm-{x}-{preset}.toml")] for x in ("main", "stress")
    )
    assert len({(x["cmm.coefficient"], x["seed"], x["benchmark.order"]) for x in main}) == len(main) == 27
    assert {tuple(x["experts.budgets"]) for x in stress} == {(4, 16)}
    assert 2 * sum(x["seed"] % 2 for x in stress) == len(stress)
    assert {cell.preset for cell in cells(GRIDS / f"cmm-controls-{preset}.toml")} == {preset}
    assert sorted(map(int, CMM_CLASSES.split())) == list(range(100))


def test_an_outside_matrix_gives_its_logs_figures():
    """From the CIFAR-100 training log in IemProg/CoFiMA."""
    log = """98.9
        97.3 98.1
        96.7 96.7 98.1
        95.3 96.1 97.3 97.5
        95.4 95.0 96.7 95.5 96.1
        93.1 94.3 95.9 94.2 95.0 94.7
        91.2 94.0 95.4 94.9 94.4 93.0 96.4
        90.9 93.3 95.7 94.5 92.2 90.4 94.1 92.0
        89.5 91.9 95.2 94.3 90.4 91.1 93.6 92.0 93.3
        88.8 91.5 94.7 93.3 89.9 90.6 92.8 91.1 93.2 93.9"""
    found = figures(np.array([(row.split() + ["nan"] * 9)[:10] for row in log.splitlines()], float))
    assert (found.final_accuracy, found.average_incremental_accuracy) == pytest.approx((91.98, 95.201), abs=1e-3)
    assert found.final_accuracy == pytest.approx(found.learning_accuracy + found.backward_transfer * 9 / 10)
