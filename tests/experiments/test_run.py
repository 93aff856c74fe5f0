import json
import stat
from contextlib import suppress

import numpy as np
import pytest
import safetensors.numpy
import torch
from api.journeys import RECIPES, folder, run, snapshot, state, table, vectors
from experiments.sets import quick, write_fashion
from filelock import FileLock

import perdure
from perdure import PerdureError
from perdure.datasets.catalogue import load
from perdure.experiments import checkpoint
from perdure.experiments import run as running


def figures(audit):
    return audit.model_dump(exclude={"cost", "path"})


def interrupted(monkeypatch, call):
    """Stop the run just after each of its checkpoints, and start it again. Returns its result and the stops."""
    save, stops = checkpoint.save, []

    def save_and_stop(path, module, position, optimiser):
        save(path, module, position, optimiser)
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        stops.append((position.task, position.stage, position.epoch))
        raise KeyboardInterrupt

    monkeypatch.setattr(running, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(running, "WORK_PER_SAVE", 0)
    monkeypatch.setattr(checkpoint, "save", save_and_stop)
    while True:
        with suppress(KeyboardInterrupt):
            return call(), stops


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_run_stopped_after_every_epoch_equals_an_unbroken_one(tmp_path, data, monkeypatch, recipe):
    whole = quick(recipe, tmp_path / "whole", data)
    resumed, stops = interrupted(monkeypatch, lambda: quick(recipe, tmp_path / "broken", data))
    assert len(set(stops)) == len(stops) == len(whole.epochs) + 2
    assert figures(resumed) == figures(whole)
    assert state(tmp_path / "broken/model") == state(tmp_path / "whole/model")
    assert not list(tmp_path.glob("*/checkpoint*"))


@pytest.mark.parametrize("recipe", ["der++", "icarl+trend", "lwf", "afc+bound", "foster+bound", "il2a+bound"])
def test_so_does_one_with_batch_norm_momentum_augmentation_and_task_ids(tmp_path, data, monkeypatch, recipe):
    settings = {"backbone": "convnet", "image_size": 28, "optimiser": "sgd", "augment": "crop-flip-brightness"}
    settings |= {"warm_up": 2} if recipe == "lwf" else {}
    options = {"benchmark": "fashion-mnist-2", "settings": settings, "scenario": "task"}
    quick(recipe, tmp_path / "whole", data, **options)
    interrupted(monkeypatch, lambda: quick(recipe, tmp_path / "broken", data, **options))
    assert state(tmp_path / "broken/model") == state(tmp_path / "whole/model")


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_last_row_equals_direct_counts_of_the_served_models_predictions(tmp_path, data, recipe):
    result, test = (
        quick(recipe, tmp_path / "run", data, "fashion-mnist-b6-3", {"test_per_class": "unset"}),
        load("fashion-mnist", data),
    )
    labels, images = np.array(test.classes)[test.test.labels], list(test.test.images[..., 0])
    right = np.array([answer.label for answer in perdure.predict(tmp_path / "run", images)]) == labels
    groups = np.split(np.array(result.setup.classes), [6, 8, 9])
    assert result.matrix[-1] == pytest.approx([right[np.isin(labels, group)].mean() for group in groups])
    assert result.final_accuracy == pytest.approx(right.mean())
    assert [cell is None for cell in result.matrix[1]] == [False, False, True, True]
    own = np.isin(labels, groups[1])
    told = np.array([answer.label for answer in perdure.predict(tmp_path / "run", images, task=2)])
    assert result.label_spaces["task"].matrix[-1][1] == pytest.approx((told == labels)[own].mean())


def test_replay_retains_what_naive_training_only_learned(tmp_path, data):
    naive, replay = (quick(name, tmp_path / name, data, settings={"epochs": 15}) for name in ("naive", "er"))
    assert min(naive.learning_accuracy, replay.final_accuracy) > 0.95
    assert naive.forgetting > 0.5
    assert naive.label_spaces["task"].final_accuracy > naive.final_accuracy


def test_accuracy_after_one_epoch_is_the_learning_accuracy_of_one_epoch_runs(tmp_path, data):
    result = quick("er", tmp_path / "run", data, settings={"epochs": 1, "watched": 100})
    assert result.accuracy_after_one_epoch == pytest.approx((result.matrix[1][1] + result.matrix[2][2]) / 2)
    assert [each["accuracy"] for each in result.epochs[-1].by_task] == pytest.approx(result.matrix[-1], abs=1e-4)


def test_with_task_ids_other_heads_get_no_gradient(tmp_path, data):
    heads = []
    for count in (2, 3):
        settings = {"all_outputs": count == 3}
        result = quick("naive", tmp_path / str(count), data, settings=settings, scenario="task")
        heads.append(perdure.load(tmp_path / str(count))._net.head.weight)
    torch.testing.assert_close(*heads, atol=1e-4, rtol=1e-3)
    assert result.final_accuracy == result.label_spaces["task"].final_accuracy
    assert result.matrix[0][1:] == [None, None] != result.label_spaces["task"].matrix[0][1:]


def test_the_domain_scenario_keeps_one_set_of_outputs_and_has_forward_transfer(tmp_path, data):
    result = quick("er", tmp_path / "run", data, "fashion-mnist-2", scenario="domain")
    assert len(perdure.classes(tmp_path / "run")) == 5
    untrained = 8 / sum(range(8, 13))  # it answers with the first class
    assert result.forward_transfer == pytest.approx(result.label_spaces["all"].matrix[0][1] - untrained)


def test_a_permuted_benchmark_is_a_new_domain_each_task(tmp_path, data):
    settings = {"backbone": "grey-mlp", "image_size": 28, "epochs": 10, "lr": 0.001}
    result = quick("er", tmp_path / "run", data, "permuted-fashion-mnist-2", settings)
    (first, unseen), last = result.label_spaces["all"].matrix
    assert (result.setup.scenario, len(result.setup.classes)) == ("domain", 10)
    assert unseen < 0.4 < 0.9 < min(first, *last)


def test_own_texts_are_cut_into_tasks_and_the_model_goes_on_learning(tmp_path):
    path, out = table(tmp_path / "all.csv", "abcd"), tmp_path / "run"
    done = run("run", "er", "data-2", "--data", path, "--out", out, "--set", "backbone=ngrams", "--seed", "3", "--json")
    assert (done.json["final_accuracy"], done.json["setup"]["seed"]) == (1, 3)
    assert "a fifth of each class" in done.err
    assert run("audit", out, "--json").json == done.json
    assert run("learn", out / "model", table(tmp_path / "more.csv", "e")).status == 0
    assert perdure.evaluate(out, table(tmp_path / "test.csv", "abcde", seed=1)).accuracy == 1


def test_own_images_use_their_test_split(tmp_path):
    folder(tmp_path / "shop/train", "abcd")
    folder(tmp_path / "shop/test", "abcdx", each=2, seed=1)
    assert quick("lda", tmp_path / "run", tmp_path / "shop", "data-2").final_accuracy == 1
    assert np.load(tmp_path / "run/tasks/1-logits.npy").shape == (8, 4)


def test_a_finished_run_is_only_audited_and_a_different_one_is_refused(tmp_path, data):
    out = tmp_path / "run"
    first, files = quick("er", out, data), snapshot(out)
    assert quick("er", out, data) == first
    other = write_fashion(tmp_path / "other", seed=1)
    for cause, recipe, where, options in [
        ("seed 0, not 1", "er", data, {"seed": 1}),
        ("train.epochs 3, not 4", "er", data, {"settings": {"epochs": 4}}),
        ("method 'er', not 'ewc'", "ewc", data, {}),
        ("other data", "er", other, {}),
    ]:
        with pytest.raises(PerdureError, match=f"holds a different run, with {cause}"):
            quick(recipe, out, where, **options)
    assert snapshot(out) == files


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("er fashion-mnist-5 --set memory.sise=3", "Did you mean 'memory.size'"),
        ("ewc+trend fashion-mnist-5", "trend cannot wrap ewc"),
        ("er+trand fashion-mnist-5", "no wrapper 'trand'"),
        ("weighted fashion-mnist-5", "er+weighted"),
        ("er fashion-minst-5", "Did you mean 'fashion-mnist-5'"),
        ("er fashion-mnist-0", "from 1 to"),
        ("er fashion-mnist-11", "11 classes or more"),
        ("er fashion-mnist-3 --scenario domain", "equally many classes"),
        ("er fashion-mnist-5 --scenario tusk", "no scenario 'tusk'"),
        ("er fashion-mnist-5 --preset full", "no preset 'full'"),
        ("er cifar100-10", "CIFAR-100 is not in"),
        ("er fashion-mnist-5 --set backbone=ngrams", "takes texts"),
        ("er fashion-mnist-5 --set per_class=5", "ambiguous"),
        ("er fashion-mnist-5 --set memory.per_class=5", "balanced or herding"),
        ("er fashion-mnist-5 --set probe.keep=nothing", "stores examples"),
        ("er-ace fashion-mnist-5 --set fill=herding", "needs memory.fill=stream"),
        ("er+trend fashion-mnist-5 --set epochs=2", "a third to act on it"),
        ("er data-2 --preset paper", "your own data"),
        ("lda fashion-mnist-5 --set all_outputs=true", "solves for its head"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_folder(tmp_path, data, words, cause):
    done = run("run", *words.split(), "--data", data, "--out", tmp_path / "run")
    assert (done.status, done.out) == (2, "")
    assert cause in done.err
    assert not (tmp_path / "run").exists()


def test_a_folder_of_other_files_or_in_use_is_left_alone(tmp_path, data):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(PerdureError, match=r"holds 'notes\.txt', and no run"):
        quick("er", tmp_path, data)
    (tmp_path / "run").mkdir()
    with FileLock(tmp_path / "run/writer.lock"), pytest.raises(PerdureError, match="Another process"):
        quick("er", tmp_path / "run", data)


def test_an_unfinished_damaged_or_newer_run_is_named_by_audit(tmp_path, data):
    quick("naive", out := tmp_path / "run", data)
    (out / "tasks/1-logits.npy").write_bytes(b"")
    assert "1-logits.npy is damaged" in run("audit", out).err
    (out / "tasks/2.json").unlink()
    assert "finished 2 of 3 tasks" in run("audit", out).err
    (out / "run.json").write_text(json.dumps({"format": 2}))
    assert "Upgrade perdure" in run("audit", out).err


def test_learn_keeps_a_replay_memory_private_and_refuses_joint(tmp_path):
    inputs, labels = vectors("ab")
    perdure.learn(tmp_path / "model", inputs, labels, new=True, recipe="er", backbone="small-mlp")
    holders = {p.parent.name for p in tmp_path.rglob("*.safetensors") for x in inputs if x.tobytes() in p.read_bytes()}
    assert holders == {"probe"}
    with pytest.raises(PerdureError, match="all the old data"):
        perdure.learn(tmp_path / "joint", inputs, labels, new=True, recipe="joint")


@pytest.mark.parametrize("recipe", ["ewc", "si"])
def test_no_strength_makes_sgd_diverge(tmp_path, data, recipe):
    settings = {"strength": 1e12, "optimiser": "sgd", "lr": 0.01}
    result = quick(recipe, tmp_path / "run", data, settings=settings, scenario="task")
    assert result.matrix[-1][0] == pytest.approx(result.matrix[0][0], abs=0.1)


def test_a_diverged_run_gives_way_to_one_that_follows_the_advice(tmp_path, data):
    with pytest.raises(PerdureError, match=r"train\.lr"):
        quick("er", tmp_path / "run", data, settings={"lr": 1e30, "optimiser": "sgd"})
    assert figures(quick("er", tmp_path / "run", data)) == figures(quick("er", tmp_path / "fresh", data))


def test_what_a_kill_left_of_a_checkpoint_is_removed(tmp_path, data):
    quick("er", out := tmp_path / "run", data)
    before = snapshot(out)
    for name in (".0123.tmp", "checkpoint.safetensors"):
        (out / name).touch()
    quick("er", out, data)
    assert snapshot(out) == before


def test_another_module_is_another_run(tmp_path, data):
    def module(width):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, width))

    first = quick("lda", tmp_path, data, backbone=module(8))
    assert quick("lda", tmp_path, data, backbone=module(8)) == first
    with pytest.raises(PerdureError, match="different run, with backbone"):
        quick("lda", tmp_path, data, backbone=module(9))


def test_a_runs_model_remembers_every_example_once(tmp_path):
    folder(tmp_path / "shop/train", "abcd")
    folder(tmp_path / "shop/test", "abcd", each=2, seed=1)
    quick("lda", out := tmp_path / "run", tmp_path / "shop", "data-2")
    assert safetensors.numpy.load(state(out / "model")["method"])["estimators.lda.counts"].tolist() == [12] * 4
    assert not perdure.learn(out, tmp_path / "shop").changed


def test_a_draw_of_one_example_passes_batch_norm(tmp_path, data):
    result = quick("a-gem", tmp_path, data, settings={"backbone": "convnet", "examples": 1, "epochs": 10})
    assert result.label_spaces["task"].learning_accuracy > 0.6
