"""The closed-form recipes through `learn`, on vectors whose true distribution is known."""

import numpy as np
import pytest
import torch
from sklearn.datasets import make_circles

import perdure
from perdure.methods.frozen.closed_form import ClosedForm, descend
from perdure.methods.registry import METHODS
from perdure.ops.calibration import calibrate

FROZEN = [name for name, method in METHODS.items() if issubclass(method, ClosedForm)]
FIXED = {
    "adopt": {},
    "auto": {"ridge.features": 256, "ridge.shrinkage": 0.1, "lda.shrinkage": 0.1},
    "ridge": {"features": 256, "shrinkage": 0.1},
    "ranpac": {"features": 256, "shrinkage": 0.1},
    "lda": {"shrinkage": 0.1},
    "fecam": {"shrinkage": 1},
    "class-means": {},
}
CENTRES = np.random.default_rng(0).normal(size=(8, 48))


def draw(counts, seed, noise=1.0):
    labels = np.repeat(np.arange(len(counts)), counts)
    return CENTRES[labels] + noise * np.random.default_rng(seed).normal(size=(len(labels), 48)), labels


def ranking(model, inputs):
    return [[choice.label for choice in each.top] for each in perdure.predict(model, inputs, top=3)]


@pytest.mark.parametrize("keep", ["inputs", "nothing"])
@pytest.mark.parametrize("recipe", [name for name in FROZEN if name != "auto"])
def test_any_order_of_batches_with_returning_classes_equals_learning_all_at_once(tmp_path, recipe, keep):
    inputs, labels = draw([100] * 6, seed=1)
    options = {"recipe": recipe, "settings": FIXED[recipe] | {"probe.keep": keep}}
    perdure.learn(tmp_path / "all", inputs, labels, new=True, **options)
    month = np.where(np.arange(600) % 3 == 0, 2, labels < 3)
    for index in range(3):
        first = {"new": True, **options} if index == 0 else {}
        assert perdure.learn(tmp_path / "monthly", inputs[month == index], labels[month == index], **first).accepted
    tests = draw([10] * 6, seed=2, noise=3)[0]
    assert ranking(tmp_path / "monthly", tests) == ranking(tmp_path / "all", tests)


def test_the_served_head_has_learned_the_probe_too(tmp_path):
    inputs, labels = draw([9, 9, 9], seed=1)
    perdure.learn(tmp_path / "m", inputs, labels, new=True, recipe="class-means")
    means = np.stack([inputs[labels == label].mean(0) for label in range(3)])
    tests = np.random.default_rng(2).normal(size=(300, 48))
    expected = (tests @ means.T / np.linalg.norm(means, axis=1)).argmax(1)
    assert [int(each.label) for each in perdure.predict(tmp_path / "m", tests)] == expected.tolist()


@pytest.mark.parametrize("recipe", FROZEN)
def test_the_gate_judges_a_head_that_never_saw_the_probe(tmp_path, recipe):
    # A head that had seen them would recognise noise of this width perfectly.
    noise = np.random.default_rng(0).normal(size=(2, 120, 400))
    names = np.arange(120) % 3
    first = perdure.learn(tmp_path / "m", noise[0], names, new=True, recipe=recipe, settings=FIXED[recipe], force=True)
    second = perdure.learn(tmp_path / "m", noise[1], names + 3)
    assert first.verdict.summary.new.value < 0.6
    assert second.verdict.summary.old_among_old.value < 0.6
    assert not second.accepted


@pytest.mark.parametrize("recipe", ["auto", "ridge", "lda", "class-means"])
def test_rare_classes_are_not_drowned_by_common_ones(tmp_path, recipe):
    perdure.learn(
        tmp_path / "m", *draw([6, 600] * 4, seed=1, noise=1.8), new=True, recipe=recipe, settings=FIXED[recipe]
    )
    result = perdure.evaluate(tmp_path / "m", *draw([300] * 8, seed=2, noise=1.8))
    rare, common = (np.mean([result.per_class[str(k)].accuracy for k in range(start, 8, 2)]) for start in (0, 1))
    assert rare > 0.72
    assert common > 0.85


@pytest.mark.parametrize("recipe", FROZEN)
def test_confidence_matches_accuracy(tmp_path, recipe):
    perdure.learn(tmp_path / "m", *draw([300] * 8, seed=1, noise=3), new=True, recipe=recipe, settings=FIXED[recipe])
    result = perdure.evaluate(tmp_path / "m", *draw([500] * 8, seed=2, noise=3))
    assert 0.6 < result.accuracy < 0.9
    assert result.calibration_error < 0.06


@pytest.mark.parametrize("recipe", ["auto", "lda"])
def test_confidence_survives_the_probe_joining_fewer_examples_than_dimensions(tmp_path, recipe):
    random = np.random.default_rng(0)
    centres, scales = 0.36 * random.normal(size=(10, 600)), np.arange(1, 601) ** -0.5
    train, test = np.arange(450) % 10, np.arange(2000) % 10
    inputs = [(centres[y] + random.normal(size=(len(y), 600))) * scales for y in (train, test)]
    settings = FIXED[recipe] | {"shrinkage" if recipe == "lda" else "lda.shrinkage": 0.002}
    perdure.learn(tmp_path / "m", inputs[0], train, new=True, recipe=recipe, settings=settings, force=True)
    answers = perdure.predict(tmp_path / "m", inputs[1])
    accuracy = np.mean([int(each.label) for each in answers] == test)
    assert np.mean([each.confidence for each in answers]) == pytest.approx(accuracy, abs=0.04)


def test_with_nothing_held_out_the_model_is_not_certain(tmp_path):
    inputs, labels = draw([1, 2, 1], seed=1)
    result = perdure.learn(tmp_path / "m", inputs, labels, new=True, settings=FIXED["auto"])
    predictions = perdure.predict(tmp_path / "m", inputs)
    assert result.unjudged == ["0", "1", "2"]
    assert [int(each.label) for each in predictions] == labels.tolist()
    assert max(each.confidence for each in predictions) < 0.9


def test_auto_serves_the_head_that_suits_the_data(tmp_path):
    circles, rings = make_circles(400, noise=0.05, factor=0.4, random_state=0)
    along_a_line = np.random.default_rng(0).normal(size=400) + 8 * (rings + 1)
    cases = {"ridge": np.c_[circles, np.ones(400)], "lda": along_a_line[:, None]}
    for head, inputs in cases.items():
        result = perdure.learn(tmp_path / head, inputs[::2], rings[::2], new=True, settings={"features": 256})
        assert f"the {head} head" in result.choices[0]
        assert perdure.evaluate(tmp_path / head, inputs[1::2], rings[1::2]).accuracy > 0.97


@pytest.mark.parametrize("best", [-4, -1, 0, 2])
def test_the_search_walks_to_the_minimum_and_little_further(best):
    tried = set()
    descend(lambda at: tried.add(at) or 1.0 + abs(at - best))
    assert best in tried
    assert len(tried) <= abs(best) + 3


def test_the_worst_head_joins_a_blend_when_its_mistakes_are_its_own(tmp_path, monkeypatch):
    """The other two make the same mistakes, so neither adds to the other."""
    tune = ClosedForm._tune

    def noisy(method, net, name, features, labels):
        noise = torch.randn(len(labels), 6, generator=torch.Generator().manual_seed(int(name == "ridge")))
        scores = {"lda": 2.0, "class-means": 1.9, "ridge": 1.4}[name] * torch.eye(6)[labels] + noise
        return tune(method, net, name, features, labels)._replace(fit=calibrate(scores, labels), scores=scores)

    monkeypatch.setattr(ClosedForm, "_tune", noisy)
    result = perdure.learn(tmp_path / "m", *draw([60] * 6, seed=1), new=True, settings=FIXED["auto"], force=True)
    assert result.choices[0].startswith("the ridge head with shrinkage 0.1 blended with the lda head")
