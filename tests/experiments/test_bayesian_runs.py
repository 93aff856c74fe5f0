import numpy as np
import pytest
from api.journeys import run, state
from experiments.sets import quick, write_fashion
from experiments.test_run import interrupted
from sklearn.metrics import roc_auc_score

import perdure
from perdure.auditing.doubt import auroc, doubt

PIXELS = {"generator.draws": 40, "generator.components": 4, "image_size": 8, "benchmark.held_out": 10}
PIXELS |= {"backbone": "grey-pixels", "bayes.hidden": 32, "bayes.samples": 30, "train.epochs": 6, "train.lr": 0.003}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """With few examples, the divergence would outweigh them."""
    return write_fashion(tmp_path_factory.mktemp("data"), each=120)


@pytest.fixture(scope="module")
def runs(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("runs")
    return {name: quick(name, folder / name, data, "fashion-mnist-5", PIXELS) for name in ("vcl", "vgr")}


def test_with_one_head_vcl_keeps_little_but_the_last_task_and_replay_holds(runs):
    assert runs["vcl"].final_accuracy < 0.4 < 0.9 < runs["vgr"].final_accuracy
    assert runs["vcl"].matrix[-1][-1] > 0.9


def test_with_the_task_id_vcl_looks_fine(tmp_path, data):
    assert quick("vcl", tmp_path / "run", data, "fashion-mnist-5", PIXELS, scenario="task").final_accuracy > 0.85


def test_the_audit_and_the_report_show_more_doubt_about_tasks_to_come(runs, tmp_path):
    doubts = [each.doubt for each in runs["vgr"].inside]
    matrix = np.array([each.information for each in doubts])
    assert matrix[np.triu_indices(5, 1)].mean() > 2 * matrix[np.tril_indices(5)].mean()
    assert np.mean([each.auroc for each in doubts[:-1]]) > 0.8 and doubts[-1].auroc is None
    assert f"{matrix[1, 3]:.3f}" in run("audit", runs["vgr"].path).out.partition("Seen before?")[2]
    page = perdure.report(runs["vgr"].path, tmp_path / "report.html").read_text()
    assert f"{matrix[1, 3]:.3f}" in page.partition('<section id="doubt">')[2].partition("</section>")[0]


def test_the_threshold_comes_from_held_out_batches_and_the_auroc_is_the_library_s():
    chance = np.random.default_rng(0)
    low, high = chance.integers(5, size=40), chance.integers(2, 8, size=30)
    assert auroc(low, high) == pytest.approx(roc_auc_score([0] * 40 + [1] * 30, [*low, *high]))
    seen, held_out, unseen = chance.normal([[0], [0], [1]], size=(3, 5000))
    found = doubt([seen, unseen], [held_out])
    assert found.threshold == pytest.approx(1.645 / 32**0.5, abs=0.1)
    assert found.unseen == pytest.approx([0.05, 1], abs=0.04)
    assert (found.auroc, found.batch_auroc) == pytest.approx((0.76, 1), abs=0.02)
    assert doubt([seen, unseen], [held_out[:0]]).threshold is None


def test_a_permuted_run_replays_every_order_of_the_pixels(tmp_path, data):
    result = quick("vgr", tmp_path / "run", data, "permuted-fashion-mnist-2", PIXELS | {"train.epochs": 2})
    assert result.label_spaces["all"].matrix[0][1] < 0.4 < 0.9 < min(result.matrix[1])


def test_a_run_with_a_copy_for_each_head_resumes_bit_for_bit(tmp_path, data, monkeypatch):
    settings = {"train.epochs": 2, "warm_up": 2, "restart": True, "pick": "k-centre", "coreset.epochs": 2}
    options = {"benchmark": "fashion-mnist-2", "settings": settings, "scenario": "task"}
    quick("vcl-coreset", tmp_path / "whole", data, **options)
    interrupted(monkeypatch, lambda: quick("vcl-coreset", tmp_path / "broken", data, **options))
    assert state(tmp_path / "broken/model") == state(tmp_path / "whole/model")
