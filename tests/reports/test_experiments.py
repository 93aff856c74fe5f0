import hashlib
import re
from base64 import b64encode

import numpy as np
import pytest
from reports.made_runs import Page, make_grid, make_run, points, text

import perdure
from perdure.api.audits import compare
from perdure.auditing.distribution import METRICS
from perdure.auditing.logits import chance
from perdure.auditing.matrix import figures
from perdure.auditing.runs import Audit, Epoch
from perdure.reports.experiments import heat, scatter, series
from perdure.reports.experiments.canvas import Key
from perdure.reports.experiments.tables import MEASURE_NAMES

ODD = ["<script>alert(1)</script>", "=1+1", "שלום (1)", '"><img src=x>', "{{ 7 * 7 }}", "a & b"]


def page_of(path):
    return Page(perdure.report(path, path.parent / "report.html"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = make_run(tmp_path_factory.mktemp("run") / "run", tasks=4, classes=12, decay=4, seed=7)
    return perdure.audit(path), page_of(path)


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    variants = {"finetune": {}, "twin": {}, "keeper": {"decay": 0, "skill": 3}, "loner": {"order": 1}}
    path = make_grid(tmp_path_factory.mktemp("grid") / "grid", variants, decay=5)
    return compare(path), page_of(path)


def with_epochs(lengths):
    """Every measure of every task is the share of the current task that is done."""
    epochs = [
        Epoch(task=task, stage="fit", epoch=i, by_task=[{"tlr": (i + 1) / count}] * (task + 1), chance=chance(2))
        for task, count in enumerate(lengths)
        for i in range(count)
    ]
    return Audit(**dict(figures(np.eye(len(lengths)))), epochs=epochs)


def test_a_run_opens_with_its_protocol_and_caveats(run):
    headline = text(run[1].body.find("header"))
    for words in ("er on toy, class-incremental", "Reduced preset", "A single seed: seed 7"):
        assert words in headline
    assert "divide by T - 1" in run[1].text


def test_the_label_spaces_stand_side_by_side(run):
    audit, page = run
    rows = {name: cells for name, *cells in page.rows("figures")}
    assert rows["Forgetting"] == [f"{100 * each.forgetting:z.1f}" for each in audit.label_spaces.values()]
    assert "Intransigence" not in rows
    (chart,) = page.charts("Task id given")
    printed = [each.text for each in chart.iter("text") if each.get("class") in ("light", "dark")]
    assert printed == [f"{100 * cell:.0f}" for row in audit.label_spaces["task"].matrix for cell in row]


def test_a_run_with_the_task_id_leads_with_that_space(tmp_path):
    path = make_run(tmp_path / "run", scenario="task", preset="paper")
    page = page_of(path)
    assert f"{perdure.audit(path).label_spaces['task'].final_accuracy:.1%} task id given" in page.text
    assert [bool(cell) for cell in page.rows("figures")[-1]] == [True, False, False, True]
    assert "Reduced" not in page.text


def test_every_measure_is_drawn_by_epoch_with_boundaries_and_chance(run):
    audit, page = run
    for name, title in MEASURE_NAMES.items():
        (chart,) = page.charts(title)
        paths = {path.get("class"): path.get("d") for path in chart.iter("path")}
        bottom, *_, top = map(float, re.findall(r" ([\d.]+)H", paths["grid"]))
        assert paths["boundary"].count("M") == 3
        first_task, level = ((points(chart, style)[:, 1] - bottom) / (top - bottom) for style in ("c0", "chance"))
        assert first_task[[0, -1]] == pytest.approx([audit.epochs[i].by_task[0][name] for i in (0, -1)], abs=1e-3)
        assert level[[0, -1]] == pytest.approx([chance(3)[name], chance(12)[name]], abs=1e-3)


def test_the_spread_is_over_exactly_the_classes_at_zero(run):
    audit, page = run
    lost = [each for each in audit.standings[-1].per_class.values() if each["accuracy"] == 0]
    assert 1 < len(lost) < 12
    assert f"{len(lost)} of 12 classes" in page.text
    for name, row in zip(METRICS, page.rows("collapse"), strict=True):
        expected = [*np.percentile([each[name] for each in lost], [0, 25, 50, 75, 100]), chance(12)[name]]
        assert list(map(float, row[1:])) == pytest.approx(expected, abs=6e-4)


def test_slipping_classes_are_ordered_by_their_fall_and_give_their_true_rank(tmp_path):
    path = make_run(tmp_path / "run")
    rows = page_of(path).rows("slipping")
    falls = [float(row[4]) for row in rows]
    assert rows[0][0] == "name 0" and falls == sorted(falls, reverse=True)
    logits = np.load(path / "tasks" / "2-logits.npy")[:10]
    assert float(rows[0][-1]) == pytest.approx((logits >= logits[:, :1]).sum(1).mean(), abs=0.051)


def test_the_overall_curve_agrees_with_the_audit_on_tasks_of_unequal_size(tmp_path):
    audit = perdure.audit(make_run(tmp_path / "run", classes=7))
    curve = series.overall([audit])
    assert (curve[-1], curve.mean()) == pytest.approx((audit.final_accuracy, audit.average_incremental_accuracy))


def test_thinning_keeps_both_ends_of_each_task_and_matches_runs_of_unequal_length():
    history = series.history([with_epochs([100, 0, 50]), with_epochs([200, 0, 25])], most=15)
    assert history.thinned
    assert history.learning.tolist() == [0] * 5 + [2] * 5
    assert history.times[[0, 4, 5, 9]] == pytest.approx([0.0075, 1, 2.03, 3])
    assert history.current()[:, 1] == pytest.approx(history.times - history.learning)
    assert np.isnan(history.earlier()[:5, 1]).all()
    assert history.earlier()[5:, 1] == pytest.approx(history.current()[5:, 1])


def test_a_cell_has_the_shade_of_its_tenth():
    chart = heat.heat_map("", np.array([[1, np.nan], [0.09, 0.3]]))
    assert sorted(mark.style for mark in chart.marks) == ["cell h0", "cell h3", "cell h9"]


def test_a_point_lies_on_the_line_of_its_final_accuracy_and_labels_keep_apart():
    crowd = [scatter.Point(0.9, -0.5, Key("c0", ""), str(number)) for number in range(15)]
    chart = scatter.trade_off([*crowd, scatter.Point(0.5, 0, Key("c1", ""), "far")])
    lines = [np.array(mark.path[1:].split(), float) for mark in chart.marks if "equal" in mark.style]
    names = [each.text for each in chart.texts if each.style == "halo"]
    x0, y0, x1, y1 = lines[names.index("40%")]
    assert np.interp(chart.dots[0].x, [x0, x1], [y0, y1]) == pytest.approx(chart.dots[0].y, abs=0.2)
    labels = np.array([each[:2] for each in chart.texts if each.style == "halo dark"])
    assert np.sort(np.linalg.norm(labels[:, None] - labels, axis=2), axis=1)[:, 1].min() > 13


def test_a_grid_gives_means_deviations_and_verdicts(grid):
    study, page = grid
    finals = [100 * each.final_accuracy for each in study.runs[:3]]
    assert page.rows("variants")[0][:3] == ["finetune", "3", f"{np.mean(finals):.1f} ± {np.std(finals, ddof=1):.1f}"]
    twin, keeper = page.rows("comparisons")
    assert twin[2] == "0.0 [0.0, 0.0] inconclusive"
    found = study.comparisons[1].differences["final_accuracy"]
    assert keeper[2] == f"{100 * found.mean:+.1f} [{100 * found.low:+.1f}, {100 * found.high:+.1f}] higher"
    assert "shared with finetune: loner." in page.text


def test_each_pair_splits_into_learning_and_retention(grid):
    rows = grid[1].rows("pairs")
    assert [row[:3] for row in rows] == [[name, seed, "0"] for name in ("twin", "keeper") for seed in "012"]
    for final, learning, retention in (map(float, row[3:]) for row in rows):
        assert final == pytest.approx(learning + retention, abs=0.11)


def test_each_variant_has_its_own_views(grid):
    study, page = grid
    assert len(page.charts("Log-TLR")) == 4
    assert len(page.charts("The classes at 0% accuracy")) == 3
    (chart,) = page.charts("3. keeper")
    mean = np.mean([each.matrix[-1][-1] for each in study.runs[6:9]])
    assert [each.text for each in chart.iter("text")][-1] == f"{100 * mean:.0f}"


def test_protocols_are_kept_apart_and_what_is_missing_is_said(tmp_path):
    path = make_grid(tmp_path / "grid", {"a": {}, "b": {}, "c": {"benchmark": "other", "tasks": 2}, "d": {}}, seeds=1)
    (path / "3-0" / "model").rmdir()
    page = page_of(path)
    assert [text(each).split(",")[0] for each in page.body.iter("h2")] == ["toy", "other"]
    assert page.rows("comparisons")[0][2] == "0.0 single pair"
    assert "leaves out 1 unfinished run." in page.text
    assert "A single seed, so no deviation or interval: a, b." in page.text


@pytest.mark.parametrize("options", [{"tasks": 1}, {"tasks": 1, "classes": 1}, {"epochs": 0}, {"epochs": 1}])
@pytest.mark.parametrize("seeds", [1, 2])
def test_the_smallest_runs_have_every_chart_and_no_undefined_figure(tmp_path, options, seeds):
    page = page_of(make_grid(tmp_path / "grid", {"a": {}}, seeds, **options))
    assert all(len(page.charts(title)) == 1 for title in [*MEASURE_NAMES.values(), "Learning against retention"])
    assert not re.search(r"\b(nan|inf|None|False)\b", re.sub(r'href="[^"]*"', "", page.source))


def test_other_tools_files_show_only_what_they_hold(tmp_path):
    (tmp_path / "matrix.csv").write_text("90\n50,80\n")
    page = page_of(tmp_path / "matrix.csv")
    assert page.rows("figures")[0] == ["Final accuracy", "65.0"]
    assert not any(words in page.text for words in ("TLR", "task id", "Settings"))
    logits = np.array([[[1, 0], [1, 0]], [[0, 1], [0, 1]]])
    np.savez(tmp_path / "logits.npz", logits=logits, labels=[0, 1], class_tasks=[0, 1])
    page = page_of(tmp_path / "logits.npz")
    assert "1 of 2 classes" in page.text and "No epochs were recorded" in page.text


def test_a_page_stays_small_however_many_tasks(tmp_path):
    np.save(tmp_path / "matrix.npy", np.tril(np.random.default_rng(0).random((400, 400))))
    assert len(page_of(tmp_path / "matrix.npy").source) < 100_000


@pytest.mark.parametrize("methods", [ODD[:1], ODD])
def test_names_stay_text_and_the_page_loads_nothing(tmp_path, methods):
    variants = {method: {} for method in methods}
    page = page_of(make_grid(tmp_path / "<i>", variants, 1, names=ODD, benchmark=ODD[3], settings={ODD[0]: ODD[4]}))
    assert all(name in page.text for name in [*ODD[:4], "<i>"])
    assert not {"script", "img", "i"} & {node.tag for node in page.body.iter()}
    assert not any({"style", "src"} & set(node.attrib) for node in page.body.iter())
    assert all(link.get("href").startswith(("#", "data:")) for link in page.body.iter("a"))
    style = re.search("<style>(.*?)</style>", page.source, re.DOTALL)[1]
    digest = b64encode(hashlib.sha256(style.encode()).digest()).decode()
    assert f"default-src 'none'; style-src 'sha256-{digest}'" in page.source
