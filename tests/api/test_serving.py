import numpy as np
import pytest
import torch
from api.journeys import TEXTS, run, snapshot, table, teach, vectors
from auditing.planted import crowd, points

import perdure
from perdure.store.store import Store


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


def test_a_class_s_confidence_is_what_predict_gives_it(tmp_path):
    crowd(tmp_path / "m", "a", "near")
    inputs, labels = points({"a": 0}, each=150, seed=9)
    given = [dict(answer.top)["a"] for answer in perdure.predict(tmp_path / "m", inputs, top=6)]
    result = perdure.evaluate(tmp_path / "m", inputs, labels)
    assert result.per_class["a"].metrics["ctl"] == result.metrics["ctl"] == pytest.approx(np.mean(given), abs=1e-4)
    assert result.chance["ctl"] == pytest.approx(1 / 6)


def test_evaluate_names_the_class_that_slipped_since_the_parent(tmp_path):
    crowd(tmp_path / "m", "a", "near")
    inputs, labels = points({"a": 0, "b": 1, "c": 2, "near": 5, "stranger": 6}, seed=9)
    result = perdure.evaluate(tmp_path / "m", inputs, labels)
    (slip,) = result.slipping
    assert (result.compared_with, slip.name, slip.rival, slip.n) == (1, "a", "near", 60)
    perdure.rollback(tmp_path / "m")
    parent = perdure.evaluate(tmp_path / "m", inputs, labels)
    assert (parent.compared_with, parent.slipping) == (None, [])
    assert (slip.before, slip.after) == pytest.approx([x.per_class["a"].metrics["ctl"] for x in (parent, result)], 1e-3)


@pytest.mark.parametrize(("recipe", "passes"), [("lda", 1), ("finetune", 2)])
def test_the_parent_costs_a_second_encoding_only_if_its_backbone_differs(tmp_path, recipe, passes):
    seen, module = [], torch.nn.Sequential(torch.nn.Linear(24, 16))
    module.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    teach(tmp_path / "m", "ab", recipe=recipe, backbone=module, force=True)
    teach(tmp_path / "m", "c", backbone=module, force=True)
    seen.clear()
    assert perdure.evaluate(tmp_path / "m", *vectors("ab", 100, seed=9), backbone=module).compared_with == 1
    assert sum(seen) // 200 == passes


def test_a_damaged_parent_does_not_stop_evaluate(tmp_path):
    data = table(tmp_path / "ab.csv", "ab")
    run("learn", tmp_path / "m", data, *TEXTS)
    run("learn", tmp_path / "m", table(tmp_path / "c.csv", "c"))
    assert "No class was found to be slipping since version 1" in run("evaluate", tmp_path / "m", data).out
    (tmp_path / "m" / Store(tmp_path / "m").version(1).files.head).unlink()
    ran = run("evaluate", tmp_path / "m", data, "--json")
    assert (ran.json["accuracy"], ran.json["compared_with"]) == (1, None)
    assert "Version 1 cannot be read" in ran.err
