"""Awkward but ordinary months, through `learn`."""

import numpy as np
import pytest
from api.journeys import creation, teach
from auditing.planted import crowd, points

import perdure
from perdure.auditing.answers import blank
from perdure.cli import show
from perdure.store.answers import dump_answers
from perdure.store.marks import Marks
from perdure.store.store import Store
from perdure.store.writer import changing

CENTRES = np.random.default_rng(0).normal(size=(40, 48))
SMALL = {"ridge.features": 256}


def draw(classes, each, seed):
    """Examples differ widely in how far they lie from their class's centre, as real ones do."""
    chance, labels = np.random.default_rng(seed), np.repeat(classes, each)
    return CENTRES[labels] + chance.uniform(0.6, 3, (len(labels), 1)) * chance.normal(size=(len(labels), 48)), labels


def served(model):
    inputs, labels = draw(range(10), 100, seed=9)
    confidence = np.mean([each.confidence for each in perdure.predict(model, inputs)])
    return perdure.evaluate(model, inputs, labels).accuracy, confidence


@pytest.mark.parametrize("recipe", ["auto", "lda"])
def test_classes_of_one_example_do_not_swallow_the_old_ones(tmp_path, recipe):
    settings = SMALL if recipe == "auto" else {}
    perdure.learn(tmp_path / "m", *draw(range(10), 90, seed=1), new=True, recipe=recipe, settings=settings)
    before, _ = served(tmp_path / "m")
    assert perdure.learn(tmp_path / "m", *draw(range(10, 30), 1, seed=2)).accepted
    # Twice as many rivals again cost some accuracy. Without its cap, lda's allowance for noisy means costs 0.39.
    assert served(tmp_path / "m")[0] > before - 0.2


@pytest.mark.parametrize(("classes", "each"), [([3], 3), ([10], 2), ([10], 60)])
def test_without_a_probe_a_small_update_keeps_the_head_and_its_calibration(tmp_path, classes, each):
    perdure.learn(tmp_path / "m", *draw(range(10), 90, seed=1), new=True, settings=SMALL | {"probe.keep": "nothing"})
    before = served(tmp_path / "m")
    assert perdure.learn(tmp_path / "m", *draw(classes, each, seed=2)).accepted
    assert served(tmp_path / "m") == pytest.approx(before, abs=0.04)


def test_a_column_of_ids_is_refused_as_labels_and_a_catalogue_of_single_examples_is_not(tmp_path):
    texts, ids = [f"message number {n}" for n in range(30)], [f"T{n}" for n in range(30)]
    (tmp_path / "t.csv").write_text("\n".join(["text,id", *map(",".join, zip(texts, ids, strict=True))]))
    options = {"new": True, "backbone": "ngrams", "settings": SMALL}
    refused = perdure.learn(tmp_path / "m", tmp_path / "t.csv", label_column="id", **options)
    assert not refused.accepted
    assert "30 rows bring 30 new ones" in refused.reasons[0]
    assert perdure.learn(tmp_path / "m", texts, ids, **options).accepted


def test_a_slipping_class_is_a_warning_that_is_given_once(tmp_path):
    result = crowd(tmp_path / "m", "a\x1b", "near")
    assert result.accepted
    assert [(slip.name, slip.rival) for slip in result.verdict.slipping] == [("a\x1b", "near")]
    (line,) = (line for line in show.learned(result) if "losing to near" in line)
    assert line.startswith(r"  a\x1b  confidence")
    assert perdure.learn(tmp_path / "m", *points({"far": 7})).verdict.slipping == ()


@pytest.mark.parametrize("recipe", ["lda", "finetune"])
def test_a_model_with_counts_but_no_ledger_probe_or_answers_can_be_updated(tmp_path, recipe):
    teach(tmp_path / "m", "ab", **creation(recipe))
    with changing(tmp_path / "m") as writer:
        first, empty = writer.version(), writer.put(Marks.joined([]).dump())
        files = first.files.model_copy(
            update={
                "ledger": empty,
                "answers": writer.put(dump_answers(np.empty(0, np.uint64), blank(0), ())),
                "probe": None,
                "probe_inputs": {},
            }
        )
        decision = writer.decision(writer.index.events[0].decision)
        writer.accept(first.model_copy(update={"number": 2, "files": files}), decision)
    result = teach(tmp_path / "m", "ac", seed=1, force=True)
    assert "b" in result.unjudged
    assert Store(tmp_path / "m").version().examples == (60, 30, 30)
