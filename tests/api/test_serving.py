import numpy as np
import pytest
import torch
from api.journeys import snapshot, teach, vectors

import perdure


@pytest.fixture
def model(tmp_path):
    teach(tmp_path / "model", "abc")
    return tmp_path / "model"


def test_predictions_keep_their_order_across_blocks(model):
    inputs, labels = vectors("abc", 1000, seed=9)
    order = np.random.default_rng(0).permutation(3000)
    answers = perdure.predict(model, inputs[order], device=torch.device("cpu"))
    assert [answer.label for answer in answers] == [labels[row] for row in order]


def test_top_is_sorted_and_stops_at_the_number_of_classes(model):
    (answer,) = perdure.predict(model, vectors("b", 1)[0], top=np.int64(9))
    confidences = [choice.confidence for choice in answer.top]
    assert answer.top[0] == ("b", answer.confidence)
    assert confidences == sorted(confidences, reverse=True)
    assert (len(confidences), sum(confidences)) == (3, pytest.approx(1))


def test_classes_are_matched_by_name_and_an_absent_one_is_unmeasured(model):
    result = perdure.evaluate(model, *vectors("ca", seed=9))
    assert (result.accuracy, result.balanced_accuracy) == (1, 1)
    assert (list(result.per_class), result.unmeasured_classes) == (["a", "c"], ["b"])


def test_an_unknown_class_is_named_and_not_counted(model):
    before = snapshot(model)
    result = perdure.evaluate(model, *vectors("az", seed=9))
    assert (result.accuracy, result.interval.n, result.unknown_classes) == (1, 30, ["z"])
    assert snapshot(model) == before
    with pytest.raises(perdure.PerdureError, match="no example of a class that the model knows"):
        perdure.evaluate(model, *vectors("z"))


def test_an_open_model_stays_at_its_version(model):
    opened = perdure.load(model)
    teach(model, "d")
    assert opened.evaluate(*vectors("ad", seed=9)).unknown_classes == ["d"]
