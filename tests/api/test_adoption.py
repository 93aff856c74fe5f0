import shutil

import numpy as np
import pytest
import torch
from api.journeys import folder, pictures, run, snapshot, table, vectors
from api.test_exporting import served, traced
from nets import classifiers
from nets.backbone_checks import offline
from sklearn.linear_model import LogisticRegression

import perdure
from perdure import PerdureError
from perdure.nets import backbones, checkpoints

OLD, NEW = "abcdefgh", "xyz"


def noisy(names, each, seed):
    inputs, labels = vectors(names, each, seed)
    return inputs + np.random.default_rng(seed).normal(0, 0.5, inputs.shape).astype(np.float32), labels


@pytest.fixture
def deployed(monkeypatch):
    """A linear classifier of vectors as the checkpoint, so that the features are known."""
    fitted = LogisticRegression().fit(*noisy(OLD, 30, seed=5))
    head = [torch.tensor(x, dtype=torch.float32) for x in (fitted.coef_, fitted.intercept_)]
    parts = backbones.create("identity", "vector", 24)
    monkeypatch.setattr(checkpoints, "read", lambda name: checkpoints.Checkpoint(*parts, *head, list(OLD)))
    return fitted


def adopt(model, names=NEW, **options):
    return perdure.learn(model, *noisy(names, 40, seed=0), new=True, checkpoint="deployed", **options)


def probabilities(model, inputs, names):
    answers = perdure.predict(model, inputs, top=len(perdure.classes(model)))
    return np.array([[dict(answer.top)[name] for name in names] for answer in answers])


def accuracy(model, names):
    return perdure.evaluate(model, *noisy(names, 50, seed=9)).accuracy


def test_version_one_is_the_checkpoint_and_needs_it_no_more(tmp_path):
    model, logits = tmp_path / "model", classifiers.of_timm(tmp_path / "deployed")
    ran = run("learn", model, folder(tmp_path / "new", "xy"), "--new", "--from", tmp_path / "deployed", "--json")
    assert (ran.status, ran.json["version"], ran.json["new_classes"]) == (0, 2, ["x", "y"]), ran.err
    assert perdure.classes(model) == [*classifiers.NAMES, "x", "y"]
    assert set(ran.json["unjudged"]) == set(classifiers.NAMES)
    shutil.rmtree(tmp_path / "deployed")
    assert str(tmp_path) not in perdure.report(model, tmp_path / "report.html").read_text()
    with offline():
        assert perdure.rollback(model) == 1
        images = [*pictures("x", 2), *pictures("q", 2)]
        expected = logits(images).softmax(1).detach()
        np.testing.assert_allclose(probabilities(model, images, classifiers.NAMES), expected, atol=1e-5)
        assert perdure.learn(model, folder(tmp_path / "more", "z")).version == 3


@pytest.mark.parametrize("names", ["x", NEW])
def test_new_classes_are_learned_and_old_ones_kept_with_no_old_example(tmp_path, deployed, names):
    assert adopt(tmp_path / "model", names).accepted
    assert accuracy(tmp_path / "model", OLD) > 0.95 and accuracy(tmp_path / "model", names) > 0.6
    inputs = noisy(OLD, 50, seed=9)[0]
    assert perdure.predict(tmp_path / "model", inputs).unknown_share < 0.15
    kept = probabilities(tmp_path / "model", inputs, OLD)
    np.testing.assert_allclose(kept / kept.sum(1, keepdims=True), deployed.predict_proba(inputs), atol=1e-4)


def test_old_classes_keep_their_order_through_new_and_returning_classes(tmp_path, deployed):
    adopt(model := tmp_path / "model")
    assert perdure.learn(model, *noisy("abw", 40, seed=1)).accepted
    inputs = noisy(OLD + NEW, 5, seed=9)[0]
    assert (probabilities(model, inputs, OLD).argsort(1) == deployed.decision_function(inputs).argsort(1)).all()


def test_a_holdout_sets_the_balance_which_then_stays(tmp_path, deployed):
    inputs, labels = noisy(OLD, 5, seed=3)
    adopt(tmp_path / "blind")
    result = adopt(tmp_path / "model", holdout=inputs, holdout_labels=labels)
    assert result.verdict.summary.old_before.n == 40 and not result.unjudged
    assert accuracy(tmp_path / "model", OLD + NEW) > accuracy(tmp_path / "blind", OLD + NEW)
    caution = result.choices[0].partition(",")[0]
    assert perdure.learn(tmp_path / "model", *noisy("w", 40, seed=1)).choices == [f"{caution}, as before"]


def test_the_gate_knows_an_old_class_under_a_new_name_and_leaves_no_folder(tmp_path, deployed):
    (inputs, labels), (held, truths) = noisy("ax", 60, seed=0), noisy(OLD, 15, seed=3)
    renamed = ["twin" if label == "a" else label for label in labels]
    options = {"new": True, "checkpoint": "deployed", "holdout": held, "holdout_labels": truths}
    result = perdure.learn(tmp_path / "model", inputs, renamed, **options)
    assert (result.accepted, result.version, snapshot(tmp_path)) == (False, None, {})
    assert "'twin'" in result.reasons[0]


def labels_of(model, names):
    return np.array([answer.label for answer in perdure.predict(model, noisy(names, 50, seed=9)[0])])


@pytest.mark.parametrize(("name", "into"), ["ab", "ax", "xa", "xy"])
def test_old_and_new_classes_merge_either_way_and_go_on_learning(tmp_path, deployed, name, into):
    adopt(model := tmp_path / "model")
    before = labels_of(model, OLD + NEW)
    assert perdure.merge_classes(model, name, into).classes == [x for x in OLD + NEW if x != name]
    assert (labels_of(model, OLD + NEW) == np.where(before == name, into, before)).mean() > 0.9
    inputs, labels = noisy(OLD, 5, seed=3)
    holdout = {"holdout": inputs, "holdout_labels": [into if label == name else label for label in labels]}
    assert perdure.learn(model, *noisy("w", 40, seed=1), **holdout).accepted
    assert accuracy(model, "cdefghzw") > 0.9
    assert all((labels_of(model, part) == into).mean() > 0.7 for part in (name, into))
    assert perdure.predict(model, noisy(name + into, 50, seed=9)[0]).unknown_share < 0.2


def test_merged_classes_of_the_checkpoint_get_the_sum_of_its_probabilities(tmp_path, deployed):
    adopt(model := tmp_path / "model")
    perdure.rollback(model)
    perdure.merge_classes(model, "a", "h")
    expected = deployed.predict_proba(inputs := noisy(OLD + NEW, 3, seed=9)[0])
    expected[:, -1] += expected[:, 0]
    np.testing.assert_allclose(probabilities(model, inputs, OLD[1:]), expected[:, 1:], atol=1e-4)


@pytest.mark.parametrize("names", ["ax", OLD[1:], OLD, NEW])
def test_after_a_drop_the_other_classes_hold_and_a_dropped_one_can_return(tmp_path, deployed, names):
    adopt(model := tmp_path / "model")
    before = accuracy(model, left := [x for x in OLD + NEW if x not in names])
    assert perdure.drop_classes(model, list(names)).classes == left
    assert accuracy(model, left) > before - 0.03
    assert perdure.learn(model, *noisy(names[0], 40, seed=1)).new_classes == [names[0]]
    assert accuracy(model, names[0]) > 0.5


def test_models_merge_after_one_has_merged_a_class_of_its_own_into_an_old_one(tmp_path, deployed):
    adopt(tmp_path / "one", "zw")
    adopt(tmp_path / "other", "xy")
    perdure.merge_classes(tmp_path / "other", "x", "a")
    perdure.merge(both := tmp_path / "both", tmp_path / "one", tmp_path / "other")
    assert all((labels_of(both, part) == "a").mean() > 0.7 for part in "ax")
    assert perdure.predict(both, noisy("a", 50, seed=9)[0]).unknown_share < 0.2


@pytest.mark.parametrize(("names", "scale"), [("x", 0.2), (NEW, 1)])
def test_inputs_of_the_checkpoints_classes_are_not_marked_unknown(tmp_path, deployed, names, scale):
    """New classes that are far easier than the old ones set neither the temperature nor the doubt that is usual."""
    checkpoints.read("deployed").weight.mul_(scale)
    checkpoints.read("deployed").bias.mul_(scale)
    perdure.learn(model := tmp_path / "model", *vectors(names, 90), new=True, checkpoint="deployed")
    assert perdure.predict(model, noisy(OLD, 50, seed=9)[0]).unknown_share < 0.15


def test_an_edited_head_is_traced_for_export(tmp_path, deployed):
    adopt(model := tmp_path / "model")
    perdure.merge_classes(model, "a", "x")
    inputs = noisy(OLD + NEW, 2, seed=9)[0]
    np.testing.assert_allclose(traced(model, inputs), served(model, inputs), atol=1e-5)


def test_a_dry_run_leaves_no_folder(tmp_path, deployed):
    assert adopt(tmp_path / "model", dry_run=True).accepted
    assert snapshot(tmp_path) == {}


def test_favour_moves_inputs_between_the_sides(tmp_path, deployed):
    adopt(tmp_path / "model", settings={"favour": -100}, force=True)
    assert accuracy(tmp_path / "model", NEW) == 0


def test_two_models_of_one_checkpoint_merge(tmp_path, deployed):
    adopt(tmp_path / "one", "xy")
    adopt(tmp_path / "other", "zw")
    perdure.merge(tmp_path / "both", tmp_path / "one", tmp_path / "other")
    assert accuracy(tmp_path / "both", OLD) > 0.95 and accuracy(tmp_path / "both", "xyzw") > 0.75
    checkpoints.read("deployed").weight.mul_(2)
    adopt(tmp_path / "retrained", "zw")
    with pytest.raises(PerdureError, match="the same head"):
        perdure.merge(tmp_path / "never", tmp_path / "one", tmp_path / "retrained")


@pytest.mark.parametrize(
    ("written", "names"),
    [
        (["LABEL_0", "LABEL_1"], ["0", "1"]),
        (["crane", " jay ", "Crane"], ["crane (0)", "jay", "Crane (2)"]),
    ],
)
def test_class_names_are_made_distinct(tmp_path, written, names):
    classifiers.of_texts(tmp_path / "deployed", names=written)
    perdure.learn(tmp_path / "model", ["pay"], ["x"], new=True, checkpoint=tmp_path / "deployed")
    assert perdure.log(tmp_path / "model").versions[0].classes == names


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "needs --new"),
        (("--new", "--recipe", "lda"), "Leave --recipe out"),
        (("--new", "--backbone", "ngrams"), "settles the backbone"),
        (("--new",), "holds texts, but the model takes vectors"),
    ],
)
def test_a_slip_is_named_and_leaves_no_folder(tmp_path, deployed, options, message):
    data = table(tmp_path / "new.csv", "xy")
    ran = run("learn", tmp_path / "model", data, "--from", "deployed", *options)
    assert (ran.status, message in ran.err, [*snapshot(tmp_path)]) == (2, True, ["new.csv"])
