"""Readers take no lock, so a writer may replace and delete what they are about to read."""

import itertools
import shutil

import pytest
from api.journeys import run, vectors

import perdure
from perdure.store.store import Store

INPUTS = vectors("abc", 1, seed=7)[0]
READERS = {
    "predict": lambda model: perdure.predict(model, INPUTS, task=1),
    "evaluate": lambda model: perdure.evaluate(model, INPUTS, list("abc")).metrics,
    "classes": perdure.classes,
    "log": lambda model: [(each.version, each.pruned) for each in perdure.log(model).versions],
    "report": lambda model: perdure.report(model, model.with_suffix(".html")).exists(),
}


def change(model):
    """Leaves none of the weights, and none of the current version's record."""
    perdure.rollback(model, 3)
    perdure.prune(model, keep=2, probe=True)
    perdure.prune(model, keep=1)


def change_before_read(patch, number, model):
    """Returns a list that is filled once the change has happened."""
    reads, read, changed = itertools.count(), Store.read, []

    def overtaken(store, name):
        if next(reads) == number:
            changed.append(change(model))
        return read(store, name)

    patch.setattr(Store, "read", overtaken)
    return changed


@pytest.mark.parametrize("name", READERS)
def test_a_reader_overtaken_at_any_file_answers_from_one_whole_version(original, tmp_path, monkeypatch, name):
    reader, after = READERS[name], shutil.copytree(original, tmp_path / "after")
    change(after)
    whole = [reader(original), reader(after)]
    for number in itertools.count():
        model = shutil.copytree(original, tmp_path / str(number))
        with monkeypatch.context() as patch:
            changed = change_before_read(patch, number, model)
            assert reader(model) in whole
        if not changed:
            break
    assert number > 0


def test_an_export_that_is_overtaken_says_so_and_does_not_cry_damage(original, tmp_path, monkeypatch):
    model = shutil.copytree(original, tmp_path / "model")
    change_before_read(monkeypatch, 0, model)
    overtaken = run("export", model, tmp_path / "out.safetensors")
    assert (overtaken.status, "was pruned while it was being read" in overtaken.err) == (2, True)
    assert run("export", model, tmp_path / "out.safetensors").status == 0
