"""`unknown`, as users meet it."""

import numpy as np
import pytest
import torch
from api.journeys import TEXTS, run, table, teach, texts, vectors
from experiments.sets import quick, write_fashion

import perdure
from perdure.api.results import Prediction, Predictions
from perdure.datasets.catalogue import load

TRAINED = {"backbone": "small-mlp", "force": True}


def share(model, names, each=200, **options):
    return perdure.predict(model, vectors(names, each, seed=9)[0], **options).unknown_share


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    teach(path := tmp_path_factory.mktemp("unknown") / "model", "abcdefghij", each=100)
    return path


@pytest.mark.parametrize(
    "options",
    [
        {"recipe": "auto", "settings": {"ridge.features": 128}},
        {"recipe": "lda", "settings": {"probe.keep": "nothing"}},
        {"recipe": "vgr", "settings": {"epochs": 5}},
        {"recipe": "er", **TRAINED},
        {"recipe": "trgp", **TRAINED},
        {"recipe": "slca", "settings": {"probe.keep": "nothing", "train.epochs": 2}, **TRAINED},
    ],
    ids=lambda options: options["recipe"],
)
def test_a_class_is_unknown_until_it_is_learned_and_again_after_a_rollback(tmp_path, options):
    teach(model := tmp_path / "model", "abcd", each=100, **options)
    assert share(model, "abcd") < 0.15 and share(model, "ef") > 0.9
    teach(model, "efgh", each=100, force=True)
    assert max(share(model, "abcd"), share(model, "ef")) < 0.2 and share(model, "xy") > 0.9
    perdure.rollback(model)
    assert share(model, "ef") > 0.9


@pytest.mark.parametrize("rate", [0.02, 0.05, 0.3])
def test_known_inputs_are_marked_at_the_rate_asked_for(model, rate):
    assert share(model, "abcdefghij", false_alarms=rate) == pytest.approx(rate, abs=2.5 * (rate / 200) ** 0.5)


def test_the_rate_is_a_setting_that_lasts_and_a_bad_one_is_refused(tmp_path):
    teach(model := tmp_path / "model", "abc", settings={"false_alarms": 0.4})
    teach(model, "de")
    assert share(model, "abcde") == share(model, "abcde", false_alarms=0.4) > 0.2
    for bad in (0, 5, True, float("nan"), "often"):
        with pytest.raises(perdure.PerdureError, match=r"unknown\.false_alarms cannot be"):
            share(model, "a", false_alarms=bad)


def test_an_input_gets_the_same_answer_alone_and_in_any_batch_or_task(model):
    inputs, opened = vectors("abx", 40, seed=9)[0], perdure.load(model)
    alone, together = [opened.predict(row)[0] for row in inputs], opened.predict(inputs, task=1)
    assert [each.unknown for each in alone] == [each.unknown for each in together]
    assert [each.novelty for each in alone] == pytest.approx([each.novelty for each in together], abs=1e-3)


def test_a_head_that_is_sure_of_a_far_off_input_cannot_hide_it(model):
    far, blank = perdure.predict(model, vectors("a", 2)[0] * [[1000], [0]])
    assert (far.label, far.confidence, far.unknown, blank.unknown) == ("a", 1, True, True)


@pytest.mark.parametrize(("names", "each"), [("a", 60), ("abc", 4)])
def test_one_class_or_a_handful_of_examples_still_find_strangers(tmp_path, names, each):
    teach(model := tmp_path / "model", names, each=each)
    assert share(model, names) < 0.25 and share(model, "xy") > 0.9


def test_with_next_to_no_examples_nothing_is_marked_and_the_command_says_so(tmp_path):
    run("learn", tmp_path / "model", table(tmp_path / "ab.csv", "ab", each=1), *TEXTS)
    ran = run("predict", tmp_path / "model", "--text", "anything", "--json")
    assert ran.json["unknown"] is False and "too few examples to set a threshold" in ran.err


def test_with_no_probe_a_tiny_batch_does_not_set_the_threshold_alone(tmp_path):
    teach(model := tmp_path / "model", "abcdef", each=100, settings={"probe.keep": "nothing"})
    inputs, labels = vectors("g", 1)
    perdure.learn(model, inputs + np.linspace(0, 0.01, 90)[:, None], labels * 90)
    assert share(model, "abcdef") < 0.2


def test_a_holdout_that_is_like_the_inputs_to_come_sets_the_threshold(tmp_path):
    inputs, labels = vectors("abc", 400, seed=9)
    inputs += 0.2 * np.random.default_rng(0).normal(size=inputs.shape)
    teach(tmp_path / "plain", "abc", each=100)
    teach(tmp_path / "told", "abc", each=100, holdout=inputs[::2], holdout_labels=labels[::2])
    assert perdure.predict(tmp_path / "plain", inputs[1::2]).alarming
    assert perdure.predict(tmp_path / "told", inputs[1::2]).unknown_share == pytest.approx(0.05, abs=0.03)


def test_a_frozen_backbone_sees_each_example_once(tmp_path):
    seen, module = [], torch.nn.Linear(24, 16)
    module.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    teach(tmp_path / "model", "ab", each=100, backbone=module)
    assert sum(seen) == 2 + 200  # two blank inputs measure its width


@pytest.mark.parametrize("recipe", ["lda", "er"])
def test_the_model_of_a_run_finds_strangers(tmp_path, recipe):
    data, other = write_fashion(tmp_path / "data", each=30), write_fashion(tmp_path / "other", seed=1)
    quick(recipe, tmp_path / "run", data, "fashion-mnist-2")
    known, strangers = (list(load("fashion-mnist", each).test.images[..., 0]) for each in (data, other))
    assert perdure.predict(tmp_path / "run", known).unknown_share < 0.2
    assert perdure.predict(tmp_path / "run", strangers).unknown_share > 0.8


def test_evaluate_gives_the_rates_that_predict_does(model):
    inputs, labels = vectors("abx", 100, seed=9)
    result, marked = perdure.evaluate(model, inputs, labels), [x.unknown for x in perdure.predict(model, inputs)]
    assert (result.false_alarms, result.unknown_caught) == (np.mean(marked[:200]), np.mean(marked[200:]))
    assert perdure.evaluate(model, inputs[:200], labels[:200]).unknown_caught is None


def test_predict_marks_lines_and_ends_with_the_share_and_a_cue(tmp_path):
    run("learn", model := tmp_path / "model", table(tmp_path / "abc.csv", "abc"), *TEXTS)
    usual = run("predict", model, table(tmp_path / "usual.csv", "abc", seed=0), "--false-alarms", "0.1")
    assert usual.err.endswith("Known classes alone give about 10%.\n")
    odd = run("predict", model, table(tmp_path / "odd.csv", "x", each=10))
    assert all(line.endswith("\tunknown") for line in odd.out.splitlines())
    assert "Unknown: 10 of 10 inputs (100.0%)" in odd.err and "A new class may have arrived" in odd.err
    answer = run("predict", model, "--text", texts("x")[0][0], "--json").json
    assert answer["unknown"] is True and answer["label"] in "abc"


@pytest.mark.parametrize(
    ("unknown", "count", "alarming"),
    [(2, 2, False), (3, 3, True), (3, 20, False), (90, 1000, False), (150, 1000, True)],
)
def test_the_cue_needs_evidence_of_over_twice_the_expected_share(unknown, count, alarming):
    assert Predictions((Prediction("", "a", 1, row < unknown, 0) for row in range(count)), 0.05).alarming == alarming
