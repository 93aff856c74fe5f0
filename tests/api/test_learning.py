import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from api.journeys import LEARNABLE, creation, pictures, run, snapshot, state, teach, texts, vectors
from api.processes import KILLED, apart, killed_during, learn_all

import perdure
from perdure import PerdureError
from perdure.data.probe import Probe
from perdure.methods.registry import find
from perdure.store.store import Store

TASKS = ["abcdef", "ghij", "k"]


@pytest.fixture
def model(tmp_path):
    return tmp_path / "model"


@pytest.mark.parametrize("method", LEARNABLE)
def test_exits_between_tasks_and_a_kill_inside_one_give_the_bytes_of_an_unbroken_run(tmp_path, method):
    unbroken, broken, options = tmp_path / "unbroken", tmp_path / "broken", creation(method)
    assert apart(learn_all, unbroken, TASKS, options) == 0
    work = "Encoding" if find(method).frozen else "Training"
    for names in TASKS:
        if names != TASKS[-1]:
            assert apart(killed_during, work, learn_all, broken, [names], options) == KILLED
        assert apart(learn_all, broken, [names], options) == 0
    assert state(broken) == state(unbroken)
    assert perdure.log(broken).current == 3


@pytest.mark.parametrize("method", LEARNABLE)
def test_tasks_of_six_four_and_one_classes_give_figures_that_match_direct_counts(model, method):
    learn_all(model, TASKS, creation(method))
    assert [len(version.new_classes) for version in perdure.log(model).versions] == [6, 4, 1]
    for names in TASKS:
        inputs, labels = vectors(names, 10, seed=9)
        answers = zip(perdure.predict(model, inputs), labels, strict=True)
        hits = Counter(label for answer, label in answers if answer.label == label)
        result = perdure.evaluate(model, inputs, labels)
        assert result.accuracy == hits.total() / len(labels)
        assert {name: each.accuracy for name, each in result.per_class.items()} == {n: hits[n] / 10 for n in names}
        assert result.accuracy > 0.9 or "[train]" in perdure.describe(method)


@pytest.mark.parametrize("method", LEARNABLE)
def test_the_same_batch_again_in_any_order_changes_no_file(model, method):
    learn_all(model, ["ab", "cd"], creation(method))
    before, (inputs, labels) = snapshot(model), vectors("cd")
    result = perdure.learn(model, inputs[::-1], labels[::-1])
    assert (result.accepted, result.changed, result.version, result.new_classes) == (True, False, 2, [])
    assert snapshot(model) == before


@pytest.mark.parametrize("method", LEARNABLE)
def test_seven_classes_grow_to_eight_and_reload_with_the_logits_that_were_learned(model, method, monkeypatch):
    from perdure.core.task import Examples
    from perdure.engine.learner import Learner

    learn_all(model, ["abcdefg"], creation(method))
    inputs, save, live = vectors("abcdefgh", 2, seed=9)[0], Learner.save, []

    def saving(learner, *args):
        scores = learner.net.scores(Examples(torch.from_numpy(inputs), torch.zeros(len(inputs))))
        live.append((scores / learner.net.temperature.cpu()).softmax(1))
        return save(learner, *args)

    monkeypatch.setattr(Learner, "save", saving)
    teach(model, "h", force=True)
    reloaded = [[dict(answer.top)[name] for name in "abcdefgh"] for answer in perdure.predict(model, inputs, top=8)]
    np.testing.assert_allclose(reloaded, live[0], rtol=1e-3, atol=1e-12)


def test_forgetting_across_processes_is_the_measured_drop(model):
    options = creation("finetune") | {"settings": {"train.epochs": 20}}
    assert apart(learn_all, model, ["abcd"], options) == 0
    store = Store(model)
    probe = Probe.load(store, store.version().files)
    held = [(np.frombuffer(x, "<f4"), name) for k, name in enumerate("abcd") for x in probe.inputs(store, k).values()]
    before = perdure.evaluate(model, *zip(*held, strict=True)).accuracy
    assert apart(learn_all, model, ["efgh"], options) == 0
    after = perdure.evaluate(model, *zip(*held, strict=True)).accuracy
    store = Store(model)
    summary = store.decision(store.index.events[-1].decision).verdict.summary
    assert (summary.old_before.value, summary.old_among_all.value) == pytest.approx((before, after))
    assert before - after > 0.3


def test_a_returning_class_keeps_its_place_and_learns_from_both_batches(model):
    teach(model, ["cat", "dog"], recipe="class-means")
    inputs, labels = vectors(["ant", "cat"], seed=1)
    result = perdure.learn(model, inputs, labels)
    assert (result.new_classes, perdure.classes(model)) == (["ant"], ["cat", "dog", "ant"])
    assert Store(model).version().examples == (60, 30, 30)
    once = model.with_name("once")
    first = vectors(["cat", "dog"])
    perdure.learn(once, [*first[0], *inputs], first[1] + labels, new=True, recipe="class-means")
    odds = [
        np.log([dict(perdure.predict(path, inputs[-1], top=3)[0].top)[n] for n in ("cat", "dog", "ant")])
        for path in (model, once)
    ]
    # The ratio of two gaps between logits does not depend on the temperature.
    ratios = [(cat - dog) / (cat - ant) for cat, dog, ant in odds]
    assert ratios[0] == pytest.approx(ratios[1], rel=1e-4)


def test_a_refused_first_batch_leaves_no_folder(tmp_path):
    inputs, labels = vectors("abc", 90)
    result = perdure.learn(
        tmp_path / "a" / "m", inputs, np.random.default_rng(0).permutation(labels), new=True, recipe="lda"
    )
    assert (result.accepted, result.version, snapshot(tmp_path)) == (False, None, {})


def test_a_setting_holds_for_later_updates(model):
    teach(model, "ab")
    teach(model, "c", settings={"gate": {"tolerance": 0.1}})
    teach(model, "d")
    assert [version.recipe["gate.tolerance"] for version in perdure.log(model).versions] == [0.02, 0.1, 0.1]


def test_the_probe_is_private_capped_and_announced_once(model, caplog):
    for seed in range(3):
        teach(model, "ab", each=90, seed=seed)
        assert (model / "probe").stat().st_mode & 0o777 == 0o700
        (model / "probe").chmod(0o755)  # as a careless copy would
    store = Store(model)
    probe = Probe.load(store, store.version().files)
    kept = {item for version in store.lineage() for item in Probe.load(store, version.files).inputs(store, 0).values()}
    assert (len(kept), np.bincount(probe.marks.classes).tolist()) == (20, [20, 20])
    assert {path.stat().st_mode & 0o777 for path in (model / "probe").iterdir()} == {0o600}
    assert caplog.text.count(str(model / "probe")) == 1


@pytest.mark.parametrize("kind", ["text", "image", "vector"])
@pytest.mark.parametrize("keep", ["inputs", "features", "nothing"])
def test_inputs_are_kept_only_in_the_probe_and_only_if_allowed(model, kind, keep):
    images = [np.asarray(picture.resize((16, 16))) for name in "ab" for picture in pictures(name, 30)]
    inputs, backbone = {
        "text": (texts("ab")[0], "ngrams"),
        "image": (images, "small-cnn"),
        "vector": (vectors("ab")[0], "small-mlp"),
    }[kind]
    labels = ["a"] * 30 + ["b"] * 30
    perdure.learn(model, inputs, labels, new=True, recipe="lda", backbone=backbone, settings={"probe.keep": keep})
    perdure.report(model, model / "report.html")
    pieces = [item.encode()[:18] if kind == "text" else item.tobytes()[:18] for item in inputs]
    stored = {path: path.read_bytes() for path in model.rglob("*") if path.is_file()}
    places = {path.parent.name for path, content in stored.items() if any(piece in content for piece in set(pieces))}
    assert places == ({"probe"} if keep == "inputs" else set())
    assert (model / "probe").exists() == (keep != "nothing")


def test_features_that_are_the_inputs_themselves_are_not_kept_as_features(model):
    with pytest.raises(PerdureError, match="identity"):
        teach(model, "ab", settings={"probe.keep": "features"})
    assert not model.exists()


def test_with_no_probe_the_holdout_judges_the_old_classes(model):
    teach(model, "abcd", **creation("finetune") | {"settings": {"probe.keep": "nothing", "train.epochs": 20}})
    blind = teach(shutil.copytree(model, model.with_name("blind")), "efgh")
    assert blind.accepted and set(blind.unjudged) >= set("abcd")
    inputs, labels = vectors("abcd", seed=9)
    judged = teach(model, "efgh", holdout=inputs, holdout_labels=labels)
    assert (judged.accepted, judged.version, judged.verdict.summary.old_before.n) == (False, 1, 120)


def test_your_own_module_is_stored_and_reopens_in_a_fresh_instance(model):
    def module(width=16):
        return torch.nn.Sequential(torch.nn.Linear(24, width), torch.nn.Tanh())

    teach(model, "ab", backbone=module())
    assert teach(model, "c", backbone=module()).version == 2
    inputs, labels = vectors("abc", 3, seed=9)
    first, second = (perdure.predict(model, inputs, backbone=module()) for _ in range(2))
    assert first == second and [answer.label for answer in first] == labels
    with pytest.raises(PerdureError, match="not the one that this model was made with"):
        perdure.load(model, backbone=module(8))
    ran = run("predict", model, "--text", "x")
    assert ran.status == 2 and "only from Python" in ran.err
    assert run("rollback", model).out == "Version 1 is current.\n"
