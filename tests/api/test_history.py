import os
import shutil

import pytest
from api.journeys import LEARNABLE, creation, snapshot, state, teach, vectors
from api.processes import learn_all

import perdure
from perdure import PerdureError
from perdure.store.store import Store


@pytest.fixture
def model(tmp_path):
    for names in ("ab", "c"):
        teach(tmp_path / "model", names)
    return tmp_path / "model"


@pytest.mark.parametrize("method", LEARNABLE)
def test_learning_after_a_rollback_is_as_if_the_undone_batch_had_never_come(tmp_path, method):
    undone, straight = tmp_path / "undone", tmp_path / "straight"
    learn_all(undone, ["ab", "bx"], creation(method))
    perdure.rollback(undone)
    teach(undone, "c", force=True)
    learn_all(straight, ["ab", "c"], creation(method))
    assert state(undone) == state(straight)


def test_numbers_are_never_reused_and_nothing_is_deleted(model):
    files, inputs = set(snapshot(model)), vectors("abc", 1)[0]
    answers = perdure.predict(model, inputs)
    assert (perdure.rollback(model), perdure.classes(model)) == (1, ["a", "b"])
    assert teach(model, "d").version == 3
    assert perdure.rollback(model) == 1
    assert (perdure.rollback(model, 2), perdure.predict(model, inputs)) == (2, answers)
    assert [(each.version, each.parent) for each in perdure.log(model).versions] == [(1, None), (2, 1), (3, 1)]
    assert files <= set(snapshot(model))


def test_a_batch_that_was_rolled_back_can_be_learned_again(model):
    perdure.rollback(model)
    result = teach(model, "c")
    assert (result.changed, result.version) == (True, 3)


def test_a_rollback_with_nowhere_to_go_changes_nothing(model):
    perdure.rollback(model)
    before = snapshot(model)
    for version, message in [(None, "first version"), (3, "no version 3. Its versions are 1 to 2")]:
        with pytest.raises(PerdureError, match=message):
            perdure.rollback(model, version)
    assert (perdure.rollback(model, 1), snapshot(model)) == (1, before)


@pytest.mark.parametrize("part", ["head", "method", "ledger", "answers"])
def test_a_rollback_refuses_a_damaged_version(model, part):
    (model / getattr(Store(model).version(1).files, part)).write_bytes(b"")
    with pytest.raises(PerdureError, match="is damaged"):
        perdure.rollback(model)
    assert perdure.log(model).current == 2


def test_a_rollback_escapes_a_damaged_version_and_needs_no_probe(model):
    (model / Store(model).version().files.head).unlink()
    shutil.rmtree(model / "probe")
    perdure.rollback(model)
    assert perdure.evaluate(model, *vectors("ab", seed=9)).accuracy == 1


@pytest.mark.parametrize("out", ["model/perdure.json", "model/objects/x.html", "model", "new/", "pipe", "file/r.html"])
def test_a_report_replaces_nothing_but_an_ordinary_file(model, tmp_path, out):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "file").touch()
    before = snapshot(tmp_path)
    with pytest.raises(PerdureError, match=out):
        perdure.report(model, f"{tmp_path}/{out}")
    assert snapshot(tmp_path) == before


def test_a_report_is_written_through_a_link(model, tmp_path):
    (tmp_path / "latest.html").symlink_to("reports/may.html")
    perdure.report(model, tmp_path / "latest.html")
    assert "<html" in (tmp_path / "reports" / "may.html").read_text()
