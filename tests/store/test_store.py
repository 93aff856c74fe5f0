import hashlib
import json
import shutil

import pytest
from api.journeys import run, snapshot, state, teach, vectors

import perdure
from perdure import PerdureError
from perdure.store.store import Store


@pytest.fixture
def model(tmp_path):
    teach(tmp_path / "model", "ab")
    teach(tmp_path / "model", "c")
    return tmp_path / "model"


def edit_index(model, change):
    index = json.loads((model / "perdure.json").read_text())
    del index["checksum"]
    change(index)
    (model / "perdure.json").write_text(json.dumps(index))


@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_bytes(path.read_bytes()[:-1])])
def test_any_missing_or_damaged_file_is_named_or_makes_no_difference(model, tmp_path, harm):
    verbs = [
        lambda path: perdure.predict(path, vectors("abc", 1)[0]),
        lambda path: perdure.log(path).current,
        lambda path: perdure.report(path, tmp_path / "report.html"),
        lambda path: teach(path, "d") and state(path),
    ]
    whole = shutil.copytree(model, tmp_path / "whole")
    expected, noticed = [verb(whole) for verb in verbs], set()
    for number, name in enumerate(sorted(Store(model).needed())):
        copy = shutil.copytree(model, tmp_path / str(number))
        harm(copy / name)
        before = snapshot(copy)
        for verb, answer in zip(verbs, expected, strict=True):
            try:
                assert verb(copy) == answer
            except PerdureError as error:
                assert name in str(error)
                assert snapshot(copy) == before
                noticed.add(name)
    assert noticed >= {name for _, name in Store(model).version().files if isinstance(name, str)}


@pytest.mark.parametrize("content", [b"", b"\xff\x00", b"[]", b"null", b'{"format": "1"}', b'{"format": 1}'])
def test_an_unreadable_index_is_named(model, content):
    (model / "perdure.json").write_bytes(content)
    ran = run("log", model)
    assert ran.status == 2
    assert "perdure.json is damaged" in ran.err


@pytest.mark.parametrize(
    "change",
    [
        lambda index: index["events"][0].update(decision=None),
        lambda index: index["events"][-1].update(version=9),
        lambda index: index["versions"].update({"1": index["versions"]["2"]}),
        lambda index: index["versions"].update({"2": "../elsewhere.json"}),
    ],
)
def test_an_index_that_contradicts_itself_is_named(model, change):
    edit_index(model, change)
    with pytest.raises(PerdureError, match=r"perdure\.json is damaged"):
        perdure.log(model)


def test_a_version_cannot_be_its_own_parent(model):
    content = Store(model).version().model_copy(update={"parent": 2}).model_dump_json().encode()
    name = f"objects/{hashlib.sha256(content).hexdigest()}.json"
    (model / name).write_bytes(content)
    edit_index(model, lambda index: index["versions"].update({"2": name}))
    with pytest.raises(PerdureError, match="not a valid record"):
        teach(model, "d")


@pytest.mark.parametrize("words", [["log"], ["classes"], ["rollback"], ["learn", "data"], ["predict", "--text", "x"]])
def test_a_newer_format_asks_for_an_upgrade(model, words):
    edit_index(model, lambda index: index.update(format=2, novelty=True))
    before = snapshot(model)
    ran = run(words[0], model, *words[1:])
    assert (ran.status, snapshot(model)) == (2, before)
    assert "format 2" in ran.err and "Upgrade perdure" in ran.err
