import copy
import tempfile
from pathlib import Path

import numpy as np
import pytest
from api.journeys import vectors
from sklearn.datasets import load_wine
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import perdure
from perdure import Classifier


@parametrize_with_checks([Classifier("lda")])
@pytest.mark.filterwarnings("ignore:The batch was not learned")
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_it_gives_the_probabilities_of_learn_and_predict_as_classes_arrive(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    settings = {"ridge.features": 64}
    estimator = Classifier(settings=settings, standardise=False)
    for seed, names in enumerate(["mx", "am", "b"]):
        estimator = copy.deepcopy(estimator).partial_fit(*vectors(names, seed=seed))
    assert not caplog.text and not list(tmp_path.iterdir())
    for seed, names in enumerate(["mx", "am", "b"]):
        perdure.learn(tmp_path / "model", *vectors(names, seed=seed), new=not seed, settings=settings)
    inputs, labels = vectors("abmx", 3, seed=9)
    expected = [
        [dict(answer.top)[name] for name in "abmx"] for answer in perdure.predict(tmp_path / "model", inputs, top=4)
    ]
    assert estimator.classes_.tolist() == list("abmx") and estimator.predict(inputs).tolist() == labels
    np.testing.assert_allclose(estimator.predict_proba(inputs), expected, rtol=1e-3, atol=1e-9)


def test_labels_stay_as_they_are_and_a_class_named_ahead_is_never_predicted():
    inputs, labels = vectors(["a", "A ", ""])
    estimator = Classifier("lda").partial_fit(inputs, labels, classes=["later", "a"])
    assert estimator.predict(inputs).tolist() == labels
    assert estimator.classes_[-1] == "later" and not estimator.predict_proba(inputs)[:, -1].any()


def test_columns_on_different_scales_all_count():
    table = load_wine(return_X_y=True, as_frame=True)
    assert cross_val_score(Classifier("class-means"), *table, cv=2).mean() > 0.85
    assert cross_val_score(Classifier("class-means", standardise=False), *table, cv=2).mean() < 0.8


def test_what_the_gate_finds_is_a_warning():
    estimator = Classifier("lda").fit(*vectors("ab", 60))
    with pytest.warns(UserWarning, match="twin.*cannot be told from"):
        estimator.partial_fit(vectors("a", 60, seed=1)[0], ["twin"] * 60)
    assert estimator.classes_.tolist() == ["a", "b", "twin"]


def test_a_batch_that_fails_changes_nothing():
    inputs, labels = vectors("ab")
    estimator = Classifier("lda").fit(inputs, labels)
    before = estimator.predict_proba(inputs)
    with pytest.raises(ValueError, match=r"data\[0\]"):
        estimator.partial_fit(np.full((2, 24), 1e300), ["c", "c"])
    assert np.array_equal(estimator.predict_proba(inputs), before)


def test_the_manuals_example_holds():
    page = Path(__file__).parents[2] / "docs" / "scikit-learn.md"
    exec(page.read_text().split("```python")[1].partition("```")[0], names := {})
    assert names["classifier"].update_.version == 2
