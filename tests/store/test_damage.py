"""What a failing disk or a later release does to a folder."""

import json
import shutil

import pytest
from api.journeys import run, snapshot, teach, vectors
from experiments.sets import write_fashion

import perdure
from perdure import PerdureError
from perdure.store.store import Store

INPUTS = vectors("abc", 1, seed=7)[0]


@pytest.fixture
def model(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def flip(path, place=None):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 if place is None else place] ^= 1
    path.write_bytes(content)


def test_a_flipped_bit_anywhere_in_the_index_is_named(model):
    index = model / "perdure.json"
    for place in range(index.stat().st_size):
        flip(index, place)
        with pytest.raises(PerdureError, match=r"perdure\.json is damaged"):
            perdure.classes(model)
        flip(index, place)
    assert perdure.classes(model) == list("abc")


def test_an_index_that_has_no_backup_can_be_used_as_the_message_says(model):
    index = model / "perdure.json"
    flip(index, index.read_bytes().rindex(b'Z"') - 1)
    assert 'delete its line "checksum"' in run("log", model).err
    index.write_text("".join(line for line in index.read_text().splitlines(True) if '"checksum"' not in line))
    assert teach(model, "e").version == 4


@pytest.mark.parametrize("harm", [flip, lambda path: path.unlink()], ids=["flipped", "missing"])
@pytest.mark.parametrize("part", ["record", "head"])
def test_a_damaged_version_is_named_and_the_others_open_and_learn(original, model, part, harm):
    store = Store(model)
    name = store.index.versions[2] if part == "record" else store.version(2).files.head
    harm(model / name)
    with pytest.raises(PerdureError, match=name):
        perdure.load(model)
    for intact in (1, 3):
        assert perdure.load(model, version=intact).predict(INPUTS) == perdure.load(original, version=intact).predict(
            INPUTS
        )
    perdure.rollback(model, 1)
    assert teach(model, "c").version == 4
    assert [each.label for each in perdure.predict(model, INPUTS)] == list("abc")


def make_newer(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2, "novelty": True}))


@pytest.mark.parametrize(
    "words",
    [
        "prune model",
        "classes model --rename a z",
        "evaluate model data.csv",
        "export model out.safetensors",
        "report model -o out.html",
        "merge out model model",
    ],
)
def test_a_newer_model_is_refused_with_its_unfinished_files_untouched(model, tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    make_newer(model / "perdure.json")
    (model / "incoming").mkdir()
    (model / "incoming/sweep").touch()
    before = snapshot(tmp_path)
    ran = run(*words.split())
    assert (ran.status, "Upgrade perdure" in ran.err, snapshot(tmp_path)) == (2, True, before)


@pytest.mark.parametrize("record", ["grid.json", "lda/fashion-mnist-2-class-order0-seed0/run.json"])
def test_a_newer_run_or_grid_is_refused_untouched(tmp_path, record):
    data, out, file = write_fashion(tmp_path / "data"), tmp_path / "out", tmp_path / "grid.toml"
    file.write_text('benchmarks = "fashion-mnist-2"\nrecipes = "lda"\nset = {backbone = "small-cnn", image_size = 8}')
    perdure.grid(file, out, data=data)
    make_newer(out / record)
    before = snapshot(tmp_path)
    for words in (["grid", file, "--out", out, "--data", data], ["audit", out], ["report", out, "-o", out / "r.html"]):
        ran = run(*words)
        assert (ran.status, "Upgrade perdure" in ran.err, snapshot(tmp_path)) == (2, True, before)
