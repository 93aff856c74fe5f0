import numpy as np
import pytest
import torch
from api.journeys import run, snapshot, table, teach, vectors

import perdure

X, Y = vectors("cd")
NEW = {"new": True, "recipe": "lda"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: perdure.learn(None, X, Y), "MODEL must be a str or a pathlib.Path, not NoneType"),
        (lambda: perdure.learn(X, Y), "MODEL must be .* not ndarray"),
        (lambda: perdure.log(perdure.load("model")), "MODEL must be .* not Model"),
        (lambda: perdure.classes(""), "MODEL is empty"),
        (lambda: perdure.load(b"model"), "not bytes"),
        (lambda: perdure.learn("a\0b", X, Y, **NEW), "null character"),
        (lambda: perdure.learn("model", ""), "DATA is empty"),
        (lambda: perdure.learn("model", X), "needs `labels`"),
        (lambda: perdure.learn("model", None, Y), "`data` must be a sequence"),
        (lambda: perdure.learn("model", X, Y[1:]), "60 inputs but 59 labels"),
        (lambda: perdure.learn("model", X[:, :5], Y), "has 5 numbers, and the model takes 24"),
        (lambda: perdure.learn("model", ["a text"], ["c"]), "vector"),
        (lambda: perdure.learn("model", X, Y, force="no"), "force must be True or False"),
        (lambda: perdure.learn("model", X, Y, settings=["seed=1"]), "settings must be a dict"),
        (lambda: perdure.learn("model", X, Y, settings={1: 2}), "no setting '1'"),
        (lambda: perdure.learn("model", X, Y, settings={"seed": np.arange(3)}), "seed cannot be"),
        (lambda: perdure.learn("model", X, Y, holdout=X), "needs holdout_labels"),
        (lambda: perdure.learn("model", X, Y, holdout_labels=Y), "holdout_labels needs"),
        (lambda: perdure.learn("model", X, Y, label_column=0), "label_column must be a name"),
        (lambda: perdure.learn("model", X, Y, device=0), "device '0' cannot be used"),
        (lambda: perdure.learn("other", X, Y, new=True, recipe={"method": "lda"}), "RECIPE must be"),
        (lambda: perdure.learn("other", X, Y, backbone=torch.nn.Linear, **NEW), "an instance of torch.nn.Module"),
        (lambda: perdure.predict("model", X, top="3"), "top must be a whole number"),
        (lambda: perdure.predict("model", X, top=0), "top must be a whole number"),
        (lambda: perdure.predict("model", []), "nothing to predict"),
        (lambda: perdure.predict("model", None), "missing"),
        (lambda: perdure.rollback("model", "1"), "VERSION must be a whole number"),
        (lambda: perdure.rollback("model", True), "VERSION must be a whole number"),
        (lambda: perdure.report("model", None), "report's path must be"),
        (lambda: perdure.describe(None), "RECIPE must be"),
        (lambda: perdure.demo(3), "--out must be"),
    ],
)
def test_a_wrong_argument_is_named_and_changes_nothing(tmp_path, monkeypatch, call, message):
    monkeypatch.chdir(tmp_path)
    teach(tmp_path / "model", "ab")
    before = snapshot(tmp_path)
    with pytest.raises(perdure.PerdureError, match=message):
        call()
    assert snapshot(tmp_path) == before


def test_a_tilde_stands_for_the_home_folder_in_every_path(tmp_path, monkeypatch):
    home, here = tmp_path / "home", tmp_path / "here"
    for folder in (home, here):
        folder.mkdir()
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    monkeypatch.chdir(here)
    data = table(home / "data.csv", "ab").read_bytes()
    (home / "recipe.toml").write_text('method = "lda"\nbackbone = "ngrams"')
    assert perdure.learn("~/texts", "~/data.csv", new=True, recipe="~/recipe.toml").accepted
    assert perdure.report("~/texts", "~/report.html") == home / "report.html"
    assert "one of the inputs" in run("predict", "~/texts", "~/data.csv", "--csv", home / "data.csv").err
    assert (snapshot(here), (home / "data.csv").read_bytes()) == ({}, data)
