import shutil
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from api.journeys import creation, folder, pictures, run, snapshot, teach, vectors
from nets.tiny_clip import write_clip
from torch.testing import assert_close

import perdure
from perdure.ops import merging
from perdure.store.pruning import prune
from perdure.store.store import Store
from perdure.store.writer import changing


def odds(model, inputs):
    """Log probabilities, with the classes in alphabetical order."""
    names = sorted(perdure.classes(model))
    answers = [dict(answer.top) for answer in perdure.predict(model, inputs, top=len(names))]
    return np.log([[answer[name] + 1e-30 for name in names] for answer in answers])


def made(path, names, method, seed=0, **settings):
    options = creation(method)
    teach(path, names, seed=seed, force=True, **options | {"settings": options["settings"] | settings})
    return path


def net(model):
    return perdure.load(model)._net


@pytest.mark.parametrize("method", ["auto", "ridge", "lda", "fecam", "class-means"])
def test_closed_form_models_merge_into_the_one_that_learned_all_the_data(tmp_path, method):
    ours, theirs = made(tmp_path / "a", "abc", method), made(tmp_path / "b", "cde", method, seed=1)
    before, whole = (snapshot(ours), snapshot(theirs)), shutil.copytree(ours, tmp_path / "whole")
    teach(whole, "cde", seed=1)
    done = run("merge", tmp_path / "out", ours, theirs, "--json")
    assert (done.status, done.json["classes"], (snapshot(ours), snapshot(theirs))) == (0, list("abcde"), before)
    assert [(x["n"], x["after"]) for x in done.json["origins"]] == [(30, 1), (30, 1)]
    shutil.rmtree(ours), shutil.rmtree(theirs)
    inputs = vectors("abcdef", 3, seed=9)[0]
    marked = [answer.unknown for answer in perdure.predict(tmp_path / "out", inputs)]
    assert sum(marked[:-3]) <= 3 and all(marked[-3:])
    for _ in range(2):  # and both go on alike
        np.testing.assert_allclose(odds(tmp_path / "out", inputs), odds(whole, inputs), rtol=5e-3, atol=5e-3)
        assert Store(tmp_path / "out").version().examples == Store(whole).version().examples
        assert [teach(model, "f").accepted for model in (tmp_path / "out", whole)] == [True, True]
    assert not teach(tmp_path / "out", "cde", seed=1).changed


def test_what_copies_learned_before_they_parted_counts_once(tmp_path):
    ours = made(tmp_path / "a", "ab", "lda")
    theirs = shutil.copytree(ours, tmp_path / "b")
    teach(ours, "c")
    teach(theirs, "bd", seed=1)
    teach(whole := shutil.copytree(ours, tmp_path / "whole"), "bd", seed=1)
    perdure.merge(out := tmp_path / "out", ours, theirs, ours)
    inputs = vectors("abcd", 3, seed=9)[0]
    np.testing.assert_allclose(odds(out, inputs), odds(whole, inputs), rtol=5e-3, atol=5e-3)
    assert (Store(out).version().examples, Store(out).version().tasks) == ((30, 60, 30, 30), ((0, 1), (2,), (1, 3)))


def test_a_common_version_is_needed_from_one_copy_only(tmp_path):
    ours = made(tmp_path / "a", "ab", "lda")
    theirs = shutil.copytree(ours, tmp_path / "b")
    teach(ours, "c"), teach(theirs, "d")
    for pruned, status in ((theirs, 0), (ours, 2)):
        with changing(pruned) as writer:
            prune(writer, 1, None)
        done = run("merge", tmp_path / f"out{status}", ours, theirs)
        assert (done.status, "each has pruned it" in done.err) == (status, bool(status))
    assert Store(tmp_path / "out0").version().examples == (30,) * 4


def test_a_class_that_overflows_the_probe_is_still_all_learned(tmp_path):
    for name, seed in (("a", 0), ("b", 1)):
        teach(tmp_path / name, "ab", each=90, seed=seed, recipe="class-means")
    perdure.merge(tmp_path / "out", tmp_path / "a", tmp_path / "b")
    mean = np.concatenate([vectors("a", 90, seed)[0] for seed in (0, 1)]).mean(0)
    row = net(tmp_path / "out").head.options["class-means"].weight[0].detach()
    np.testing.assert_allclose(row, mean / np.linalg.norm(mean), atol=1e-5)
    assert teach(tmp_path / "out", "c").verdict.summary.old_before.n == 40


def test_models_that_kept_nothing_merge_and_say_that_nothing_was_measured(tmp_path):
    models = [made(tmp_path / names, names, "lda", keep="nothing") for names in ("ab", "cd")]
    assert "nothing was measured" in run("merge", tmp_path / "out", *models).out
    assert perdure.evaluate(tmp_path / "out", *vectors("abcd", seed=9)).accuracy == 1
    assert not (tmp_path / "out/probe").exists()


@pytest.mark.parametrize("method", ["task-arithmetic", "ties", "fisher-merge", "regmean"])
def test_independent_experts_merge_into_the_model_that_learned_them_in_turn(tmp_path, method):
    settings = {"batch_size": 100, "epochs": 2, "optimiser": "sgd", "lr": 0.1}
    ours, theirs = (made(tmp_path / names, names, method, **settings) for names in ("ab", "cd"))
    teach(whole := shutil.copytree(ours, tmp_path / "whole"), "cd", force=True)
    perdure.merge(out := tmp_path / "out", ours, theirs)
    for more in ("ef", "gh"):
        found, expected = net(out).head, net(whole).head
        assert (found.moves - expected.moves).norm() < 2e-3 * expected.moves.norm()
        assert_close(found.rows, expected.rows)
        assert [teach(model, more, force=True).changed for model in (out, whole)] == [True, True]


@pytest.mark.parametrize("rule", ["average", "magmax", "task-arithmetic", "ties"])
def test_fine_tuned_models_merge_by_task_vectors_and_heads_by_name(tmp_path, rule):
    models = [made(tmp_path / names, names, "finetune", epochs=2) for names in ("abc", "cd")]
    start = dict(net(made(tmp_path / "start", "ab", "lda")).backbone.state_dict())
    perdure.merge(tmp_path / "out", *models, rule=rule, scale=None if rule == "average" else 0.7)
    merged, (ours, theirs) = net(tmp_path / "out"), map(net, models)
    moves = [{name: x - start[name] for name, x in each.backbone.state_dict().items()} for each in (ours, theirs)]
    moved = merging.average(moves) if rule == "average" else getattr(merging, rule.replace("-", "_"))(moves, 0.7)
    assert_close(dict(merged.backbone.state_dict()), merging.task_arithmetic([start, moved]))
    rows = [ours.head.weight[:2], (ours.head.weight[2:] + theirs.head.weight[:1]) / 2, theirs.head.weight[1:]]
    assert_close(merged.head.weight, torch.cat(rows))


def test_a_replay_model_goes_on_as_finetune_and_says_so(tmp_path):
    done = run(
        "merge", tmp_path / "out", *(made(tmp_path / x, x, "er", epochs=1) for x in ("ab", "cd")), "--rule", "dare"
    )
    assert "recipe is finetune" in done.err and "dare at the scale 0.3" in done.out
    assert teach(tmp_path / "out", "abcde", seed=1, force=True).version == 2


@pytest.mark.parametrize(
    ("first", "second", "options", "words"),
    [
        (("lda", {}), ("ridge", {}), (), "the setting method ('lda' against 'ridge')"),
        (("lda", {}), ("lda", {"seed": 1}), (), "the backbone's weights; the setting seed (0 against 1)"),
        (("ridge", {}), ("ridge", {"ridge.features": 32}), (), "ridge.features (64 against 32)"),
        (("lda", {}), ("lda", {}), ("--rule", "ties"), "take no --rule"),
        (("lda", {}), ("lda", {}), ("--rule", "tie"), "Did you mean 'ties'"),
        (("lda", {}), ("lda", {}), ("--scale", "nan"), "above 0"),
        (("finetune", {}), ("finetune", {"seed": 1}), (), "different random weights"),
        (("magmax", {}), ("magmax", {}), ("--rule", "fisher"), "which cmm, cmm-ewc and fisher-merge keep"),
        (("icarl", {"epochs": 1}), ("icarl", {"epochs": 1}), (), "not one linear layer"),
    ],
)
def test_models_that_cannot_be_merged_are_refused_with_the_cause(tmp_path, first, second, options, words):
    made(tmp_path / "a", "ab", first[0], **first[1])
    teach(tmp_path / "b", "cd", force=True, **(x := creation(second[0])) | {"settings": x["settings"] | second[1]})
    before, done = snapshot(tmp_path), run("merge", tmp_path / "out", tmp_path / "a", tmp_path / "b", *options)
    assert (done.status, snapshot(tmp_path)) == (2, before)
    assert words in done.err


def test_slips_in_the_paths_and_clashing_names_change_nothing(tmp_path):
    ours, theirs = made(tmp_path / "a", ["Cat", "x"], "lda"), made(tmp_path / "b", ["cat", "y"], "lda")
    before, out = snapshot(tmp_path), tmp_path / "out"
    for paths, words in [
        ((ours, theirs, theirs), "already exists"),
        ((out, ours), "two models or more"),
        ((out, ours, tmp_path / "typo"), "no model at"),
        ((ours / "objects/x", ours, ours), "among the files"),
        ((out, ours, theirs), "letter case"),
    ]:
        done = run("merge", *paths)
        assert (done.status, words in done.err, snapshot(tmp_path)) == (2, True, before)


def on_clip(path, names, clip, *settings):
    data = folder(path.with_name(f"{path.name}-data"), names)
    words = [word for setting in ("train.lr=0.03", "train.epochs=10", *settings) for word in ("--set", setting)]
    assert run("learn", path, data, "--new", "--recipe", "cmm", "--backbone", clip, "--force", *words).status == 0
    return path


def test_other_preprocessing_or_another_backbone_is_named(tmp_path, clip):
    ours = on_clip(tmp_path / "a", ["cat", "dog"], clip, "budgets=0")
    for name, backbone, settings, words in [
        ("b", clip, ["image_size=24"], "the preprocessing pixels.resize (16 against 24)"),
        ("c", write_clip(tmp_path / "darker", mean=0.4), [], "the preprocessing pixels.mean ([0.5, 0.5, 0.5] against"),
        ("d", write_clip(tmp_path / "other", seed=1), [], f"their backbones ('{clip}' against '{tmp_path / 'other'}')"),
    ]:
        done = run("merge", tmp_path / "out", ours, on_clip(tmp_path / name, "xy", backbone, "budgets=0", *settings))
        assert done.status == 2 and words in done.err


def test_a_linearized_clip_is_stored_served_named_merged_and_rolled_back(tmp_path, clip):
    source, inputs = shutil.copytree(clip, tmp_path / "clip"), pictures("cat", 2, 5) + pictures("dog", 2, 5)
    model, other = on_clip(tmp_path / "a", ["cat", "dog"], source), on_clip(tmp_path / "b", ["ant", "bee"], clip)
    shutil.rmtree(source)
    with mock.patch.dict(sys.modules, {"open_clip": None}):
        first = perdure.predict(model, inputs)
    assert [answer.label for answer in first] == ["cat", "cat", "dog", "dog"]

    assert run("classes", model, "--add", "okapi", "--json").json["classes"] == ["cat", "dog", "okapi"]
    assert_close(net(model).head.rows[2:], net(model).backbone.name_features(["okapi"]))
    assert "already has 'okapi'" in run("classes", model, "--add", " okapi").err
    learned = perdure.learn(model, folder(tmp_path / "more", ["okapi", "yak"]), force=True)
    assert (learned.version, learned.new_classes, learned.verdict.drift.distance > 0) == (3, ["yak"], True)
    assert len({version.files.backbone for version in Store(model).lineage()}) == 1
    assert perdure.report(model, tmp_path / "report.html").exists()
    assert perdure.rollback(model, 1) and perdure.predict(model, inputs) == first

    assert "the rule fisher" in run("merge", tmp_path / "out", model, other).out
    merged, ends = net(tmp_path / "out").head, [net(each).head for each in (model, other)]
    assert ((merged.moves - ends[0].moves) * (merged.moves - ends[1].moves) <= 0).all()
    assert_close(merged.rows, torch.cat([end.rows for end in ends]))
    assert perdure.learn(tmp_path / "out", tmp_path / "more", force=True).version == 2


def test_a_model_that_cannot_read_takes_no_class_by_name(tmp_path):
    before, done = snapshot(made(tmp_path / "a", "ab", "lda")), run("classes", tmp_path / "a", "--add", "zebra")
    assert (done.status, "cannot read class names" in done.err, snapshot(tmp_path / "a")) == (2, True, before)
