import re
import shutil

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from api.journeys import LEARNABLE, creation, run, snapshot, state, teach, vectors

import perdure
from perdure import PerdureError
from perdure.engine.joining.members import Member
from perdure.kit import Finetune, TrainSpec
from perdure.methods import registry
from perdure.store.store import Store


def layout(name):
    """One recipe stands for all that share its `regroup` and its head."""
    method = registry.build(registry.resolve({"method": name}))
    return type(method).regroup, type(method.head(1))


HOSTS = [*{layout(name): name for name in reversed(LEARNABLE)}.values(), "podnet+bound", "finetune+became"]


@pytest.fixture
def model(tmp_path):
    return tmp_path / "model"


def labels_of(model, names, **options):
    return "".join(answer.label for answer in perdure.predict(model, vectors(names, 1, seed=7)[0], **options))


def confidences(model, names):
    answers = perdure.predict(model, vectors(names, 4, seed=7)[0], top=99)
    return np.array([[value for _, value in sorted(answer.top)] for answer in answers])


def narrow():
    torch.manual_seed(0)
    return torch.nn.Linear(24, 16)


def holds(model, name, each=12):
    """Whether any stored file has an input of the class."""
    files = [path.read_bytes() for path in model.glob("*/*")]
    return any(vector.tobytes() in content for vector in vectors(name, each)[0] for content in files)


@pytest.mark.parametrize("method", HOSTS)
def test_every_kind_of_recipe_merges_and_drops_and_goes_on_learning(model, method):
    def shapes():
        parts = (safetensors.torch.load(state(model)[part]) for part in ("head", "method"))
        return {name: x.shape for part in parts for name, x in part.items()}

    options, trained = creation(method), TrainSpec in registry.sections(method)
    options |= {
        "backbone": narrow(),
        "settings": options["settings"] | {"train.epochs": 3} if trained else options["settings"],
    }
    teach(model, "abcde", each=6, force=True, **options)
    teach(model, "fg", each=6, force=True, backbone=narrow())
    # A layer's basis may have seven directions by chance.
    by_class = [name for name, shape in shapes().items() if shape[:1] == (7,) and not re.search("backbone|head$", name)]
    perdure.merge_classes(model, "b", "f", backbone=narrow())
    before = perdure.predict(model, inputs := vectors("acdefg", 1, seed=7)[0], top=9, backbone=narrow())
    assert perdure.drop_classes(model, ["a", "g"], backbone=narrow()).classes == list("cdef")
    if trained:
        ranked = [next(label for label, _ in answer.top if label not in "ag") for answer in before]
        assert [answer.label for answer in perdure.predict(model, inputs, backbone=narrow())] == ranked
    assert by_class and not [name for name, shape in shapes().items() if name in by_class and shape[0] == 7]
    perdure.prune(model)
    assert not holds(model, "a", 6)
    assert teach(model, "a", each=6, force=True, backbone=narrow()).new_classes == ["a"]
    assert Store(model).version().examples == (6, 6, 6, 12, 6)


@pytest.mark.parametrize("method", ["auto", "lda", "fecam", "ridge"])
def test_a_merge_of_solved_classes_equals_learning_them_as_one(tmp_path, method):
    options = creation(method)
    fixed = {f"{name}.shrinkage": 0.1 for name in ("lda", "ridge", "fecam") if f"[{name}]" in perdure.describe(method)}
    options["settings"] |= fixed
    inputs, labels = vectors("abcd", 45)
    perdure.learn(merged := tmp_path / "merged", inputs, labels, **options)
    perdure.learn(direct := tmp_path / "direct", inputs, [x.replace("a", "c") for x in labels], **options)
    assert perdure.merge_classes(merged, "a", "c").classes == ["b", "c", "d"]
    for model in (merged, direct):
        perdure.prune(model, probe=True)
    ours, theirs = (safetensors.numpy.load(state(model)["method"]) for model in (merged, direct))
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-3, atol=1e-4)
    if method != "auto":
        ours, theirs = (safetensors.numpy.load(state(model)["head"]) for model in (merged, direct))
        for name in (name for name in ours if name.startswith("options.")):
            # The scale of lda's scores is part of its calibration, and the two models' probes differ.
            scale = abs(theirs[name]).max() / abs(ours[name]).max() if method == "lda" else 1
            np.testing.assert_allclose(scale * ours[name], theirs[name], atol=1e-3 * abs(theirs[name]).max())
    assert labels_of(merged, "abcd") == "cbcd"


@pytest.mark.parametrize("method", ["class-means", "fecam"])
def test_with_no_pooled_scatter_a_drop_equals_never_having_learned_the_class(tmp_path, method):
    options = {"recipe": method, "settings": {"fecam.shrinkage": 1} if method == "fecam" else {}}
    teach(dropped := tmp_path / "dropped", "abcd", **options)
    teach(direct := tmp_path / "direct", "acd", **options)
    perdure.drop_classes(dropped, "b")
    np.testing.assert_allclose(np.log(confidences(dropped, "abcd")), np.log(confidences(direct, "abcd")), atol=1e-2)


def test_a_drop_leaves_the_pooled_covariance_as_it_was(model):
    def covariance():
        stored = safetensors.numpy.load(state(model)["method"])
        return stored["estimators.lda.triangles"] / (stored["estimators.lda.counts"] - 1).sum()

    teach(model, "abcde")
    before = covariance()
    perdure.drop_classes(model, list("bcd"))
    np.testing.assert_allclose(covariance(), before, rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize("method", ["er", "vgr"])
def test_a_trained_head_answers_for_both_of_two_unlike_classes(model, method):
    teach(model, "abcdef", **creation(method))
    (figures,) = perdure.merge_classes(model, "e", "b").origins
    assert labels_of(model, "abcdef") == "abcdbf"
    assert (figures.before, figures.after) == (1, 1)


def test_data_with_a_former_name_is_told_todays(model, caplog):
    teach(model, "abcd")
    perdure.merge_classes(model, "a", "b")
    perdure.rename_class(model, "b", "z")
    perdure.drop_classes(model, "c")
    assert perdure.evaluate(model, *vectors("acd", 3, seed=1)).unknown_classes == ["a", "c"]
    assert "merge, 'a' is now 'z'. Relabel" in caplog.text
    assert teach(model, "b", each=2, seed=2).new_classes == ["b"]
    assert "merge, 'b' is now 'z'. Fresh examples" in caplog.text


def test_history_tasks_and_retries_follow_the_edits(model, tmp_path):
    for names in ("ab", "cd", "e"):
        teach(model, names)
    merged = run("classes", model, "--merge", "a", "d", "--json")
    assert (merged.json, "from 100.0% to 100.0%" in merged.err) == ({"classes": list("bcde")}, True)
    assert run("classes", model, "--drop", "e", "--drop", "b").out.split() == ["c", "d"]
    perdure.rename_class(model, "d", "z")
    assert all(words in run("log", model).out for words in ("merged 'a' into 'd'", "dropped 'e', 'b'"))
    assert (labels_of(model, "acd", task=1), labels_of(model, "acd", task=2)) == ("zzz", "zcz")
    with pytest.raises(PerdureError, match="Every class of task 3 has been dropped"):
        labels_of(model, "a", task=3)
    assert not teach(model, "a").changed
    assert not perdure.learn(model, vectors("ad")[0], ["z"] * 60).changed
    back = teach(model, "be")
    assert (back.accepted, back.new_classes, back.verdict.per_class["z"].before) == (True, ["b", "e"], 1)
    assert labels_of(model, "abcde") == "zbcze"
    assert Store(model).version().examples == (30, 60, 30, 30)
    page = perdure.report(model, tmp_path / "page.html").read_text()
    assert "<dt>Merged</dt>" in page and "<dt>Dropped</dt>" in page
    perdure.rollback(model, 3)
    assert labels_of(model, "abcde") == "abcde"


def test_the_gate_still_refuses_forgetting_after_a_drop_and_blames_no_one_for_the_drop(model):
    teach(model, "abcd", each=60, **creation("finetune"))
    perdure.drop_classes(model, "a")
    assert perdure.evaluate(model, *vectors("bcd", seed=3)).compared_with is None
    assert teach(model, "bcd", seed=1).accepted
    inputs, _ = vectors("bc", 60, seed=2)
    assert "forgotten" in " ".join(perdure.learn(model, inputs, ["c"] * 60 + ["b"] * 60).reasons).lower()


@pytest.mark.parametrize(("method", "probe"), [("lda", True), ("lda", False), ("er", True)])
def test_a_dropped_class_becomes_unknown_and_a_merged_one_stays_known(model, method, probe):
    teach(model, "abcdefg", each=60, **creation(method))
    perdure.prune(model, probe=not probe)
    perdure.drop_classes(model, "c")
    assert perdure.predict(model, vectors("c", seed=5)[0]).unknown_share > 0.9
    perdure.merge_classes(model, "a", "e")
    assert perdure.predict(model, vectors("abdefg", seed=5)[0]).unknown_share < 0.2


def test_a_merged_class_keeps_a_probe_of_both_within_the_limit(model):
    teach(model, "abc", each=60)
    perdure.merge_classes(model, "a", "b")
    perdure.prune(model, keep=1)
    content = b"".join(path.read_bytes() for path in model.glob("probe/*"))
    kept = [sum(x.tobytes() in content for x in vectors(name, 60)[0]) for name in "ab"]
    assert sum(kept) == 20 and min(kept) >= 4


def test_prune_deletes_a_dropped_class_everywhere_unless_told_to_keep_versions(model):
    teach(model, "ab", each=12, **creation("er"))
    for _ in range(2):
        perdure.rollback(model, 1)
        teach(model, "cd", each=12, force=True)
    perdure.drop_classes(model, "c")
    assert "still stored in versions 2 and 3" in run("prune", model, "--keep", 9).out
    assert holds(model, "c")
    assert (perdure.prune(model).kept, holds(model, "c"), holds(model, "d")) == ([1, 4], False, True)
    assert len({Store(model).version(number).files.backbone for number in (3, 4)}) == 1


def test_a_full_replay_memory_refills_the_slots_of_a_dropped_class(model):
    def memory():
        return Member(store := Store(model), store.version()).open(None, torch.device("cpu")).method.memory

    teach(model, "abc", **creation("der++") | {"settings": {"memory.size": 30}})
    perdure.drop_classes(model, ["a", "b"])
    left = len(memory())
    teach(model, "de", force=True)
    own = {x.tobytes(): place for place, name in enumerate("cde") for x in vectors(name)[0]}
    assert left < len(memory()) <= 30
    assert [own[x.numpy().tobytes()] for x in memory().inputs] == memory().labels.tolist()


def test_copies_are_merged_once_they_have_made_the_same_edits(tmp_path):
    teach(first := tmp_path / "first", "abc")
    teach(second := shutil.copytree(first, tmp_path / "second"), "e")
    teach(first, "d")
    for edit, message in (
        (lambda model: perdure.drop_classes(model, "a"), "second has kept its class 'a'"),
        (lambda model: perdure.merge_classes(model, "b", "c"), "call one of its classes 'b' and 'c'"),
    ):
        edit(first)
        with pytest.raises(PerdureError, match=message):
            perdure.merge(tmp_path / "both", first, second)
        edit(second)
    perdure.merge(both := tmp_path / "both", first, second)
    assert (Store(both).version().examples, labels_of(both, "bcde")) == ((60, 30, 30), "ccde")
    perdure.prune(both, probe=True)
    stored = safetensors.numpy.load(state(both)["method"])
    assert stored["estimators.lda.counts"].tolist() == [60, 30, 30]
    np.testing.assert_allclose(stored["estimators.lda.means"][0], vectors("bc")[0].mean(0), atol=1e-5)


def test_an_export_has_the_classes_that_are_left(model, tmp_path):
    teach(model, "abcd")
    perdure.merge_classes(model, "a", "d")
    perdure.drop_classes(model, "b")
    weights, card = perdure.export(model, tmp_path / "x.safetensors").files
    head = safetensors.numpy.load_file(weights)
    scores = vectors("acd", 1, 7)[0] @ head["head.options.lda.weight"].T + head["head.options.lda.bias"]
    assert (scores.argmax(1).tolist(), "| d | 60 |" in card.read_text()) == ([1, 0, 1], True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--merge", "a", "x"), "no class 'x'"),
        (("--merge", "a", " a"), "into itself"),
        (("--drop", "aa"), "Did you mean 'a'"),
        (("--drop", " "), "not blank"),
        (("--drop", "a", "--drop", "b"), "with no class"),
        (("--drop", "a", "--rename", "b", "c"), "one at a time"),
    ],
)
def test_a_bad_edit_changes_nothing(model, words, message):
    teach(model, "ab")
    before, done = snapshot(model), run("classes", model, *words)
    assert (done.status, message in done.err, snapshot(model)) == (2, True, before)


def test_a_method_of_ones_own_that_keeps_state_must_say_how_to_regroup_it(model, monkeypatch):
    class Keeper(Finetune):
        def __init__(self, recipe):
            super().__init__(recipe)
            self.register_buffer("kept", torch.zeros(3))

    monkeypatch.setitem(registry.METHODS, "keeper", Keeper)
    teach(model, "abc", recipe="keeper", force=True)
    before = snapshot(model)
    with pytest.raises(PerdureError, match="Give Keeper a `regroup`"):
        perdure.drop_classes(model, "a")
    assert snapshot(model) == before
    Keeper.regroup = lambda self, net, regrouping: Finetune.regroup(self, net, regrouping)
    assert perdure.drop_classes(model, "a").classes == ["b", "c"]
