"""Made-up scores, where it is known which classes slip."""

import numpy as np
import pytest

from perdure.auditing.answers import blank, measure
from perdure.auditing.evidence import Baseline
from perdure.auditing.slipping import slipping


def world(classes=20, each=20, skill=4.5, seed=0):
    """Calibrated logits of classes that differ in how easy they are, and their labels."""
    random, labels = np.random.default_rng(seed), np.repeat(np.arange(classes), each)
    logits = random.normal(size=(len(labels), classes))
    logits[np.arange(len(labels)), labels] += skill + random.uniform(-0.7, 0.7, classes)[labels]
    return skill * logits, labels


def compare(history, now, labels, named=()):
    """`history` is the earlier versions' logits, oldest first. `named` is what the latest of them reported."""
    baselines = []
    for number, logits in enumerate(history, 1):
        known, records = labels < logits.shape[1], blank(len(labels))
        records[known] = measure(logits[known], labels[known])
        baselines.insert(0, Baseline(number, logits.shape[1], records, named if number == len(history) else ()))
    return slipping([f"c{k}" for k in range(now.shape[1])], baselines, measure(now, labels))


def shadowed(logits, labels, lead, victim=3, rival=7):
    """The rival comes this close to the victim on each of its examples."""
    logits, rows = logits.copy(), labels == victim
    logits[rows, rival] = logits[rows, victim] - lead
    return logits


def test_a_class_that_is_still_right_but_less_sure_is_named_with_its_rival():
    logits, labels = world(skill=7)
    (slip,) = compare([logits], shadowed(logits, labels, np.log(3)), labels)
    assert (slip.name, slip.metric, slip.rival, slip.n, slip.since) == ("c3", "ctl", "c7", 20, 1)
    assert (slip.before, slip.after) == pytest.approx((1, 0.75), abs=1e-3)
    assert slip.accuracy == slip.accuracy_before == 1


@pytest.mark.parametrize("classes", [2, 1000])
def test_it_is_found_among_few_or_many_classes_and_through_a_new_temperature(classes):
    logits, labels = world(classes, each=10, skill=7)
    now = shadowed(logits, labels, 1, victim=0, rival=1) / 2
    assert [slip.name for slip in compare([logits], now, labels)] == ["c0"]


@pytest.mark.parametrize(("lead", "each"), [(-1, 20), (4, 500), (1, 4)], ids=["wrong now", "trifling", "too few"])
def test_what_is_not_slipping(lead, each):
    logits, labels = world(each=each, skill=7)
    assert compare([logits], shadowed(logits, labels, lead), labels) == []


def test_a_class_that_was_already_lost_can_still_lose_rank():
    logits, labels = world(skill=7)
    before = shadowed(logits, labels, -20)
    now = before.copy()
    now[labels == 3, 3] = np.median(now[labels == 3], axis=1)
    (slip,) = compare([before], now, labels)
    assert (slip.name, slip.metric, slip.accuracy, slip.rival) == ("c3", "log_tlr", 0, None)
    assert slip.before == pytest.approx(1 - np.log(2) / np.log(20))


def test_slow_slipping_is_caught_against_an_ancestor_and_reported_once():
    logits, labels = world(skill=7)
    steps = [shadowed(logits, labels, np.log(sure / (1 - sure))) for sure in (0.99, 0.95, 0.91, 0.905)]
    assert compare(steps[:1], steps[1], labels) == compare(steps[1:2], steps[2], labels) == []
    (slip,) = compare(steps[:2], steps[2], labels)
    assert (slip.name, slip.since) == ("c3", 1)
    assert compare(steps[:3], steps[3], labels, named=(3,)) == []


@pytest.mark.parametrize("temperature", [0.1, 0.7, 1.5, 3, 20])
def test_a_change_of_temperature_names_nothing_however_many_examples(temperature):
    logits, labels = world(each=500, skill=3)
    assert compare([logits], logits / temperature, labels) == []


def harmless(seed, old, new, each, skill, versions=1):
    """Fair rivals arrive, and every version has its own noise and its own temperature."""
    logits, labels = world(old + new, each, skill, seed)
    random = np.random.default_rng([seed, 1])
    *history, now = (
        (logits + 0.3 * skill * random.normal(size=logits.shape)) * random.uniform(0.6, 1.4)
        for _ in range(versions + 1)
    )
    return compare([each[:, :old] for each in history], now, labels)


@pytest.mark.parametrize(
    "shape",
    [(2, 2, 20, 3), (10, 10, 5, 3), (10, 10, 20, 3.5), (10, 30, 200, 4), (100, 10, 20, 3.5), (20, 0, 20, 1.5, 10)],
)
def test_harmless_updates_rarely_name_any_class(shape):
    assert sum(bool(harmless(seed, *shape)) for seed in range(100)) <= 5


def test_nothing_to_compare_names_nothing():
    logits, labels = world(2)
    assert compare([], logits, labels) == compare([logits[:, :1]], logits, labels) == []
    assert compare([logits[:0]], logits[:0], labels[:0]) == []
