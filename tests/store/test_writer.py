import itertools
import shutil
from pathlib import Path

import pytest
from api.journeys import TEXTS, run, snapshot, state, table, teach
from api.processes import apart, disk_full, failing, interrupt, killed_at_every_write, with_file_limit

import perdure
from perdure import PerdureError
from perdure.store.store import Store
from perdure.store.writer import changing, creating

FAULTS = [(disk_full, PerdureError), (interrupt, KeyboardInterrupt)]


@pytest.fixture
def model(tmp_path):
    teach(tmp_path / "model", "ab")
    return tmp_path / "model"


@pytest.fixture
def updated(model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "unbroken")
    teach(copy, "c")
    return state(copy)


def strays(model):
    return set(snapshot(model)) - Store(model).needed() - {"objects", "probe", "perdure.json", "writer.lock"}


@pytest.mark.parametrize(("fault", "error"), FAULTS)
def test_an_update_that_fails_at_any_write_changes_no_file(model, updated, fault, error):
    before = snapshot(model)
    for number in itertools.count():
        try:
            with failing(number, fault):
                teach(model, "c")
            break
        except error as raised:
            if fault is interrupt and perdure.log(model).current == 2:
                break
            assert snapshot(model) == before
            assert fault is interrupt or "No space left on device. Nothing was changed." in str(raised)
    assert number > 20
    assert (state(model), strays(model)) == (updated, set())


@pytest.mark.parametrize(("fault", "error"), FAULTS)
def test_a_creation_that_fails_at_any_write_leaves_nothing(tmp_path, fault, error):
    model = tmp_path / "some" / "where" / "model"
    for number in itertools.count():
        try:
            with failing(number, fault):
                teach(model, "ab")
            break
        except error:
            if fault is interrupt and model.exists():
                break
            assert snapshot(tmp_path) == {}
    assert number > 20
    assert list(model.parent.iterdir()) == [model]
    assert perdure.classes(model) == ["a", "b"]


def test_an_update_killed_at_any_write_leaves_a_whole_version_and_can_be_retried(model, updated, tmp_path):
    assert apart(killed_at_every_write, tmp_path / "killed", model, "c") == 0
    copies = list(tmp_path.glob("killed/*/model"))
    current = [perdure.log(copy).current for copy in copies]
    assert current.count(1) > 20 and current.count(2) == 2
    for copy, number in zip(copies, current, strict=True):
        assert state(copy) == {1: state(model), 2: updated}[number]
        perdure.rollback(copy, number)
        assert strays(copy) == set()
        teach(copy, "c")
        assert state(copy) == updated


def test_a_creation_killed_at_any_write_leaves_no_model_or_a_whole_one(model, tmp_path):
    assert apart(killed_at_every_write, tmp_path / "killed", None, "ab") == 0
    attempts = [folder / "model" for folder in tmp_path.glob("killed/*")]
    assert len(attempts) > 20
    for new in attempts:
        if not new.exists():
            teach(new, "ab")
            assert list(new.parent.iterdir()) == [new]
        assert (state(new), strays(new)) == (state(model), set())


def test_a_rollback_that_fails_at_any_write_changes_no_file(model):
    teach(model, "c")
    before = snapshot(model)
    for number in itertools.count():
        try:
            with failing(number, disk_full):
                assert perdure.rollback(model) == 1
            break
        except PerdureError:
            assert snapshot(model) == before
    assert perdure.classes(model) == ["a", "b"]


@pytest.mark.parametrize("size", [100, 20_000])
def test_a_write_that_the_system_cuts_short_changes_nothing(tmp_path, size):
    model = tmp_path / "model"
    run("learn", model, table(tmp_path / "1.csv", "ab"), *TEXTS)
    before = snapshot(model)
    assert apart(with_file_limit, size, "learn", model, table(tmp_path / "2.csv", "c")) == 2
    assert snapshot(model) == before


def test_a_second_writer_is_turned_away_and_readers_are_not(model):
    with changing(model) as writer:
        for verb in (lambda: teach(model, "c"), lambda: perdure.rollback(model, 1)):
            with pytest.raises(PerdureError, match="Another process is changing"):
                verb()
        assert writer.scratch.is_dir()
        assert perdure.load(model).classes == ["a", "b"]
    assert teach(model, "c").version == 2


def test_a_second_creator_is_turned_away_until_the_model_is_in_place(tmp_path, monkeypatch):
    model, rename, rivals = tmp_path / "model", Path.rename, []

    def raced(draft, target):
        with pytest.raises(PerdureError, match="Another process") as refusal, creating(model):
            pass
        rivals.append(refusal)
        return rename(draft, target)

    monkeypatch.setattr(Path, "rename", raced)
    teach(model, "ab")
    assert len(rivals) == 1
    assert perdure.load(model).classes == ["a", "b"]


def test_versions_share_a_frozen_backbone(tmp_path):
    teach(tmp_path / "model", "ab", backbone="small-mlp")
    teach(tmp_path / "model", "c")
    store = Store(tmp_path / "model")
    assert store.version(1).files.backbone == store.version(2).files.backbone
