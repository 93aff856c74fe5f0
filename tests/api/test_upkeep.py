import csv
import itertools
import shutil
from contextlib import suppress

import pytest
import safetensors.numpy
from api.journeys import TEXTS, creation, run, snapshot, state, table, teach, vectors
from api.processes import disk_full, failing

import perdure
from perdure import PerdureError
from perdure.store.store import Store


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Versions 1, 2, 3, and 4 on 2."""
    model = tmp_path_factory.mktemp("upkeep") / "model"
    teach(model, "ab", **creation("er"))
    for names in ("cd", "ef"):
        teach(model, names, force=True)
    perdure.rollback(model)
    teach(model, "gh", force=True)
    return model


@pytest.fixture
def model(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def size(model):
    return sum(path.stat().st_size for path in model.glob("*/*"))


def test_prune_keeps_the_current_version_and_its_parent_and_learning_goes_on_unchanged(model, original, tmp_path):
    done = run("prune", model)
    assert (done.status, "versions 1 and 3" in done.out) == (0, True)
    assert size(model) < 0.6 * size(original)
    assert [version.pruned for version in perdure.log(model).versions] == [True, False, True, False]
    twin = shutil.copytree(original, tmp_path / "twin")
    assert teach(model, "ij", force=True) == teach(twin, "ij", force=True)
    assert state(model) == state(twin)
    assert not teach(model, "ab").changed
    assert perdure.rollback(model, 2) == 2
    for words in (("rollback", model), ("evaluate", model, "nowhere.csv", "--version", 3)):
        refused = run(*words)
        assert (refused.status, "was pruned. The versions that are left are 2, 4 and 5" in refused.err) == (2, True)
    assert run("report", model, "-o", tmp_path / "page.html").status == 0


def test_prune_removes_the_inputs_of_a_batch_that_was_rolled_back(model):
    def held():
        return any(x.tobytes() in path.read_bytes() for path in model.glob("*/*") for x in vectors("ef")[0])

    before = size(model), held()
    result = perdure.prune(model, keep=1)
    assert (result.kept, result.removed, result.freed_bytes) == ([4], [1, 2, 3], before[0] - size(model))
    assert (before[1], held()) == (True, False)
    assert perdure.prune(model, keep=1).removed == []
    assert perdure.evaluate(model, *vectors("gh", seed=3)).compared_with is None


def test_without_its_probe_a_model_predicts_the_same_and_learns(tmp_path):
    teach(model := tmp_path / "model", "ab")
    teach(model, "cd")
    before = perdure.predict(model, vectors("abcd", 2, 4)[0])
    assert run("prune", model, "--probe", "--keep", 5).status == 0
    assert not (model / "probe").exists()
    assert perdure.predict(model, vectors("abcd", 2, 4)[0]) == before
    assert teach(model, "ef").unjudged == list("abcd")
    counts = safetensors.numpy.load(state(model)["method"])["estimators.lda.counts"]
    assert counts.tolist() == [30] * 4 + [20] * 2
    assert perdure.evaluate(model, *vectors("abcdef", seed=3)).accuracy == 1


def test_old_classes_with_no_probe_are_not_marked_unknown_once_the_backbone_has_moved(model):
    perdure.prune(model, probe=True)
    teach(model, "ij", force=True)
    assert perdure.evaluate(model, *vectors("abcdgh", seed=3)).false_alarms < 0.3


def test_copies_that_name_a_class_differently_are_not_merged_until_they_agree(tmp_path):
    teach(first := tmp_path / "first", "ab")
    teach(second := shutil.copytree(first, tmp_path / "second"), "d")
    teach(first, "c")
    perdure.rename_class(first, "a", "z")
    with pytest.raises(PerdureError, match="call one of its classes 'a' and 'z'"):
        perdure.merge(tmp_path / "both", first, second)
    perdure.rename_class(second, "a", "z")
    perdure.prune(second, keep=9, probe=True)
    perdure.merge(tmp_path / "both", first, second)
    assert Store(tmp_path / "both").version().examples == (30,) * 4


def test_a_damaged_current_version_stops_prune(model):
    (model / Store(model).version().files.head).write_bytes(b"x")
    before = snapshot(model)
    with pytest.raises(PerdureError, match="is damaged"):
        perdure.prune(model, keep=1)
    assert snapshot(model) == before


def test_a_full_disk_at_any_write_of_prune_leaves_the_old_state_or_the_new(original, tmp_path):
    expected = state(original)
    for number in itertools.count():
        model = shutil.copytree(original, tmp_path / str(number))
        with failing(number, disk_full) as hit, suppress(PerdureError):
            perdure.prune(model, keep=1)
        assert state(model) == expected
        assert Store(model).index.pruned in ((), (1, 2, 3))
        assert all((model / name).exists() for name in Store(model).needed())
        perdure.prune(model, keep=1)
        assert not Store(model).unneeded()
        if not hit:
            break
    assert number > 4


def test_the_next_writer_finishes_a_prune_that_was_killed_while_deleting(model, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(PerdureError, match="could not be deleted"):
        patch.setattr("perdure.store.writer._sweep", lambda store: None)
        patch.setattr(shutil, "rmtree", lambda *args, **options: None)
        perdure.prune(model, keep=1)
    perdure.rollback(model, 4)
    assert not Store(model).unneeded()


def test_a_renamed_class_keeps_its_place_its_examples_and_its_history(tmp_path):
    teach(model := tmp_path / "model", "ab")
    teach(model, "cd")
    inputs, labels = vectors("abcd", 3, seed=4)
    assert run("classes", model, "--rename", "a", " <z> ", "--json").json["classes"] == ["<z>", "b", "c", "d"]
    assert [x.label for x in perdure.predict(model, inputs)] == ["<z>"] * 3 + labels[3:]
    assert "renamed 'a' to '<z>'" in run("log", model).out
    assert not perdure.learn(model, vectors("a")[0], ["<z>"] * 30).changed
    retried = teach(model, "ab")
    assert (retried.accepted, retried.changed) == (True, False)
    assert teach(model, "e").verdict.per_class["<z>"].before == 1
    assert [x.label for x in perdure.predict(model, inputs[:1], task=1)] == ["<z>"]
    perdure.report(model, tmp_path / "page.html")
    assert "<z>" not in (tmp_path / "page.html").read_text()
    perdure.rollback(model, 2)
    assert perdure.classes(model) == list("abcd")


@pytest.mark.parametrize(
    ("old", "new", "message"), [("x", "y", "no class 'x'"), ("a", "B", "already has a class 'b'"), ("a", " ", "blank")]
)
def test_a_bad_rename_changes_nothing(model, old, new, message):
    before, done = snapshot(model), run("classes", model, "--rename", old, new)
    assert (done.status, message in done.err, snapshot(model)) == (2, True, before)


def test_a_dry_run_says_what_would_happen_and_stores_nothing(tmp_path):
    model, first = tmp_path / "model", table(tmp_path / "a.csv", "ab")
    assert (run("learn", model, first, *TEXTS, "--dry-run").status, model.exists()) == (0, False)
    run("learn", model, first, *TEXTS)
    before, batch = snapshot(model), table(tmp_path / "b.csv", "cd")
    refused = run("learn", model, table(tmp_path / "c.csv", "efg", each=60, shuffled=True), "--dry-run")
    tried = run("learn", model, batch, "--dry-run", "--json").json
    assert (refused.status, "would be refused" in refused.out, snapshot(model)) == (3, True, before)
    assert (tried["accepted"], tried["changed"], tried["version"]) == (True, False, 1)
    assert run("learn", model, batch, "--json").json["verdict"] == tried["verdict"]
    earlier = run("evaluate", model, table(tmp_path / "d.csv", "abcd", seed=1), "--version", 1, "--json").json
    assert (earlier["version"], earlier["unknown_classes"]) == (1, ["c", "d"])


def test_predictions_go_to_a_csv_in_which_text_stays_text_and_never_over_the_input(tmp_path):
    model, data, out = tmp_path / "model", table(tmp_path / "a.csv", ["=1+1", "é"]), tmp_path / "out.csv"
    run("learn", model, data, *TEXTS)
    before, refused = data.read_bytes(), run("predict", model, data, "--csv", data)
    assert (refused.status, "one of the inputs" in refused.err, data.read_bytes()) == (2, True, before)
    lines = run("predict", model, data, "--text", "@x\ny", "--top", 2, "--csv", out, "--json").lines
    rows = list(csv.DictReader(out.read_text("utf-8-sig").splitlines()))
    assert [row["label"].removeprefix("'") for row in rows] == [line["label"] for line in lines]
    assert (rows[0]["label"], rows[0]["label 2"], rows[-1]["input"][:3]) == ("'=1+1", "é", "'@x")
