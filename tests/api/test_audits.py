import json
import pkgutil
import subprocess
import sys

import numpy as np
import pytest
from api.journeys import run

import perdure

ROWS = [[0.9, None, None], [0.5, 0.8, None], [0.0, 0.625, 1.0]]
TEXTS = {
    "ragged.csv": "0.9\n0.5,0.8\n0,0.625,1\n",
    "empty.csv": "0.9,,\r\n0.5,0.8,\r\n\r\n0,0.625,1\r\n,,\r\n",
    "zeros.csv": "90,0,0\n50,80,0\n0,62.5,100",
    "full.csv": "90,11,12\n50,80,13\n0,62.5,100",
    "savetxt.txt": "9.0e-01 nan nan\n5.0e-01 8.0e-01 nan\n0.0e+00 6.25e-01 1.0e+00\n",
    "aligned.txt": "  90.0\n  50.0   80.0\n   0.0   62.5  100.0 \n",
    "pandas.csv": ",0,1,2\n0,0.9,,\n1,0.5,0.8,\n2,0.0,0.625,1.0\n",
    "no-index.csv": "0,1,2\n0.9,,\n0.5,0.8,\n0.0,0.625,1.0\n",
    "named.tsv": "My run, seed 1\nafter\tT1\tT2\tT3\nT1\t90%\t-\t-\nT2\t50%\t80%\t-\nT3\t0%\t62.5%\t100%\n",
    "excel.csv": "\ufeffsep=;\n0,9;;\n0,5;0,8;\n0;0,625;1\n",
    "quoted.csv": '"0,9",,\n"0,5","0,8",\n0,"0,625",1\n',
    "rows.json": "[[90], [50, 80], [0, 62.5, 100]]",
    "object.json": json.dumps({"matrix": ROWS}),
}


@pytest.mark.parametrize("name", TEXTS)
def test_every_spelling_of_a_matrix_gives_the_same_audit(tmp_path, name):
    (tmp_path / name).write_text(TEXTS[name], encoding="utf-8")
    result = run("audit", tmp_path / name, "--json").json
    assert result["matrix"] == ROWS
    assert (result["forgetting"], result["final_accuracy"]) == pytest.approx((1.075 / 2, 1.625 / 3))


def test_arrays_in_files_and_in_memory_agree(tmp_path):
    np.save(tmp_path / "m.npy", np.array(ROWS, float))
    assert (
        perdure.audit(tmp_path / "m.npy").model_copy(update={"path": None})
        == perdure.audit(ROWS)
        == perdure.audit(np.array(ROWS, float))
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("0.9,0.5\n,0.8", "Transpose it"),
        ("0.9,0.5\n0,0.8", "Transpose it"),
        ("0.1,0.1\n0.9,0.1\n0.5,0.8", "3 rows and 2 columns"),
        ("0.9\n0.5,0.8\n0.4,,0.7", "no accuracy for task 2 after task 3"),
        ("0.9\n0.5,oops", "after task 2, task 2 has 'oops'"),
        ("0.9\n-0.5,0.8", "after task 2, task 1 has '-0.5'"),
        ("after,T1,T2\nT1,#DIV/0!,\nT2,50,80", "after task 1, task 1 has '#DIV/0!'"),
        ("name,colour\nrose,red", "has 'red', which is not an accuracy"),
        ("just a title", "is not a matrix"),
    ],
)
def test_a_bad_matrix_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "m.csv").write_text(text)
    ran = run("audit", tmp_path / "m.csv")
    assert (ran.status, ran.out) == (2, "")
    assert message in ran.err


def test_missing_and_pickled_files_are_refused(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([[0.9], [0.5, 0.8]], object))
    assert "never unpickled" in run("audit", tmp_path / "objects.npy").err
    assert "Could not read" in run("audit", tmp_path / "typo.npz").err


@pytest.fixture
def saved():
    """Tasks of 3, 1 and 2 classes, in a shuffled class order."""
    chance = np.random.default_rng(0)
    labels = chance.integers(6, size=300)
    logits = chance.normal(size=(3, 300, 6)) + 1.5 * np.eye(6)[labels]
    return {"logits": logits, "labels": labels, "class_tasks": np.array([2, 0, 1, 0, 2, 0])}


def test_all_three_label_spaces_match_counts_made_one_by_one(saved):
    logits, labels, class_tasks = saved.values()
    result = perdure.audit(saved)
    rivals = {"seen": lambda i, j, t: t <= i, "all": lambda i, j, t: True, "task": lambda i, j, t: t == j}
    for space, competes in rivals.items():
        for i, j in zip(*np.tril_indices(3), strict=True):
            among = [k for k in range(6) if competes(i, j, class_tasks[k])]
            hits = [max(among, key=logits[i, n].__getitem__) == y for n, y in enumerate(labels) if class_tasks[y] == j]
            assert result.label_spaces[space].matrix[i][j] == pytest.approx(np.mean(hits))
    assert result.final_accuracy == pytest.approx((logits[-1].argmax(1) == labels).mean())
    assert result.matrix[0][1] is None
    assert [sorted(each.per_class) for each in result.standings] == [[1, 3, 5], [1, 2, 3, 5], [0, 1, 2, 3, 4, 5]]
    shares = np.exp(logits[0][labels == 3][:, [1, 3, 5]])
    assert result.standings[0].per_class[3]["ctl"] == pytest.approx((shares[:, 1] / shares.sum(1)).mean())


def test_a_model_that_never_changes_forgets_only_by_gaining_rivals(saved):
    saved["logits"][:] = saved["logits"][0]
    spaces = perdure.audit(saved).label_spaces
    assert spaces["all"].forgetting == spaces["task"].forgetting == 0 < spaces["seen"].forgetting


def test_a_head_that_grows_needs_no_logits_for_later_classes(saved):
    whole = perdure.audit(saved)
    for step in range(3):
        saved["logits"][step][:, saved["class_tasks"] > step] = np.nan
    grown = perdure.audit(saved)
    assert (grown.matrix, grown.standings) == (whole.matrix, whole.standings)
    assert set(grown.label_spaces) == {"seen", "task"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays: arrays.pop("class_tasks"), "no array 'class_tasks'"),
        (lambda arrays: arrays["labels"].__iadd__(1), "labels must be 300 whole numbers from 0 to 5"),
        (lambda arrays: arrays["class_tasks"].fill(0), "no example belongs to task 1"),
        (lambda arrays: arrays["logits"][2, 7].fill(np.nan), r"logits\[2, 7, 0\] is not finite"),
        (lambda arrays: arrays.update(logits=arrays["logits"][0]), r"shape \(300, 6\)"),
    ],
)
def test_bad_logits_are_refused_with_their_place(saved, change, message):
    change(saved)
    with pytest.raises(perdure.PerdureError, match=message):
        perdure.audit(saved)


def test_the_command_sets_several_runs_side_by_side_without_torch(tmp_path, saved):
    np.savez(tmp_path / "a.npz", **saved)
    (tmp_path / "b.json").write_text("[[0.9], [0.5, 0.8]]")
    command = [sys.executable, "-X", "importtime", "-m", "perdure", "audit", "a.npz", "b.json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "torch" not in done.stderr
    final = next(line for line in done.stdout.splitlines() if line.startswith("final accuracy"))
    assert final.split()[2:] == [f"{perdure.audit(saved).final_accuracy:.2%}", "65.00%"]
    assert [len(x["matrix"]) for x in run("audit", *sorted(tmp_path.iterdir()), "--json").json["runs"]] == [3, 2]
    assert "task id given" in run("audit", tmp_path / "a.npz").out


def test_no_verb_is_hidden_by_a_package_of_the_same_name():
    assert not {module.name for module in pkgutil.iter_modules(perdure.__path__)} & set(perdure.__all__)
