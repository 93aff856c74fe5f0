"""The gate on made-up scores, where the truth about each update is known."""

from dataclasses import replace

import numpy as np
import pytest

from perdure.auditing.answers import blank, measure
from perdure.auditing.distribution import standing
from perdure.auditing.evidence import Baseline, Evidence
from perdure.auditing.gate import judge
from perdure.settings.spec import GateSpec

NONE = np.empty(0, int)


def baseline(version, old, scores, labels):
    records = blank(len(labels))
    records[labels < old] = measure(scores[labels < old, :old], labels[labels < old])
    return Baseline(version, old, records)


def fair(old=10, new=5, each=20, skill=3.5, seed=0):
    """Every class is equally easy, and the old classes' scores have not moved."""
    labels = np.repeat(np.arange(old + new), each)
    scores = np.random.default_rng(seed).normal(size=(len(labels), old + new))
    scores[np.arange(len(labels)), labels] += skill
    baselines = [baseline(1, old, scores, labels)] if old else []
    batch = np.repeat(labels[labels >= old], 3)
    names = [f"c{k}" for k in range(old + new)]
    return Evidence(
        names, labels, scores, baselines, np.flatnonzero(labels >= old), NONE, batch, np.full(len(batch), -1)
    )


def rules(evidence, **settings):
    return [finding.rule for finding in judge(evidence, GateSpec(**settings)).findings]


def spoil(evidence, rows):
    """Make these examples of old classes go to the next old class."""
    scores = evidence.scores.copy()
    scores[rows, (evidence.labels[rows] + 1) % evidence.old] += 100
    return replace(evidence, scores=scores)


@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"old": 0, "new": 2, "each": 3},
        {"old": 1, "new": 1, "each": 4},
        {"old": 2, "new": 60, "skill": 2.0},
        {"old": 60, "new": 1, "each": 5},
        {"old": 40, "new": 40, "skill": 1.5},
        {"old": 9, "new": 9, "each": 1},
    ],
)
def test_fair_updates_pass_however_many_rivals_and_however_few_examples(shape):
    assert sum(bool(rules(fair(**shape, seed=seed))) for seed in range(40)) <= 1


def test_a_loss_among_the_old_classes_is_refused_with_its_classes_and_interval():
    evidence = spoil(fair(skill=9), np.arange(0, 200, 8))
    (finding,) = judge(evidence, GateSpec()).findings
    assert finding.rule == "forgotten"
    assert "from 100.0% to 87.5% since version 1, a loss of 12.5% (8.4% to 16.4%, n=200)" in finding.evidence
    assert set(finding.classes) == {f"c{k}" for k in range(10)}
    assert rules(evidence, tolerance=0.1) == []


def test_small_losses_do_not_pile_up():
    first = fair(old=100, skill=9)
    lost = np.arange(0, 2000, 20)
    before, now = spoil(first, lost[:70]), spoil(first, lost)
    current = baseline(4, 100, before.scores, first.labels)
    assert rules(replace(now, baselines=[current])) == []
    (finding,) = judge(replace(now, baselines=[current, *first.baselines]), GateSpec()).findings
    assert "since version 1" in finding.evidence


def test_one_ruined_class_among_hundreds_is_refused():
    (finding,) = judge(spoil(fair(old=300, skill=9), np.arange(140, 160)), GateSpec()).findings
    assert (finding.rule, finding.classes) == ("forgotten", ("c7",))


@pytest.mark.parametrize(("old", "new"), [(10, 5), (2, 1), (2, 30), (50, 1)])
def test_a_head_biased_to_the_new_classes_is_refused_though_the_old_ones_keep_their_order(old, new):
    evidence = fair(old, new)
    evidence.scores[:, old:] += 5
    assert rules(evidence) == ["crowded out"]


def test_a_biased_head_is_refused_even_if_the_batch_was_too_small_to_hold_anything_out():
    evidence = fair()
    old = evidence.labels < 10
    scores = evidence.scores[old] + 9 * (np.arange(15) >= 10)
    earlier = evidence.baselines[0]._replace(answers=evidence.baselines[0].answers[old])
    small = replace(evidence, labels=evidence.labels[old], scores=scores, baselines=[earlier], fresh=NONE)
    assert rules(small) == ["crowded out"]


@pytest.mark.parametrize(("old", "new", "each"), [(0, 9, 8), (10, 9, 8), (10, 2, 20), (10, 3, 10)])
def test_shuffled_labels_are_refused(old, new, each):
    refused = 0
    for seed in range(40):
        evidence = fair(old, new, each, seed=seed)
        rows = evidence.fresh
        evidence.scores[rows] = evidence.scores[np.random.default_rng(seed).permutation(rows)]
        refused += "not learned" in rules(evidence)
    assert refused >= 36


@pytest.mark.parametrize("each", [4, 20])
def test_a_single_new_class_that_is_never_predicted_is_refused(each):
    evidence = fair(new=1, each=each)
    evidence.scores[:, -1] -= 50
    assert "not learned" in rules(evidence)


@pytest.mark.parametrize("each", [5, 20])
def test_an_old_class_under_a_new_name_is_refused_by_name(each):
    named = 0
    for seed in range(40):
        evidence = fair(new=1, each=each, seed=seed)
        evidence.scores[evidence.labels == 3, 10] += 3.5
        evidence.scores[evidence.labels == 10, 3] += 3.5
        findings = judge(evidence, GateSpec()).findings
        named += [(finding.rule, finding.classes) for finding in findings] == [("same class", ("c10", "c3"))]
    assert named >= 34


def test_the_very_same_inputs_under_another_name_are_refused_and_a_few_corrections_are_not():
    evidence = fair(new=1)
    assert rules(replace(evidence, batch_former=np.where(np.arange(60) < 29, 4, -1))) == []
    (finding,) = judge(replace(evidence, batch_former=np.full(60, 4)), GateSpec()).findings
    assert "60 of the 60 examples of 'c10' came as 'c4'" in finding.evidence


def test_classes_with_too_few_examples_are_accepted_and_listed():
    verdict = judge(fair(old=2, new=1, each=2), GateSpec())
    assert (verdict.findings, verdict.unjudged) == ((), ("c0", "c1", "c2"))


def test_the_six_metrics_are_those_of_the_calibrated_scores():
    evidence = replace(fair(), temperature=0.5)
    verdict = judge(evidence, GateSpec())
    for name, values in standing(2 * evidence.scores, evidence.labels).items():
        assert verdict.per_class["c1"].metrics[name] == pytest.approx(values[20:40].mean(), abs=1e-4)
        assert verdict.metrics[name] == pytest.approx(values.mean(), abs=1e-4)
    assert verdict.chance["ctl"] == pytest.approx(1 / 15)


def test_the_figures_match_counts_made_directly():
    evidence = fair(skill=2.0)
    verdict = judge(evidence, GateSpec())
    right, was_right = evidence.predictions == evidence.labels, evidence.baselines[0].predictions == evidence.labels
    assert verdict.summary.old_before.value == verdict.summary.old_among_old.value == was_right[:200].mean()
    assert (verdict.summary.old_among_all.value, verdict.summary.new.value) == (right[:200].mean(), right[200:].mean())
    assert verdict.per_class["c1"].model_dump(exclude={"metrics"}) == {
        "n": 20,
        "accuracy": right[20:40].mean(),
        "before": was_right[20:40].mean(),
    }
    assert verdict.per_class["c14"].before is None


def returning(skill=3.5, seed=0):
    """Ten old classes with 20 probe examples each, and a batch that brings 12 more held-out examples of each."""
    evidence = fair(old=10, new=0, each=32, skill=skill, seed=seed)
    fresh = np.flatnonzero(np.arange(320) % 32 >= 20)
    evidence.baselines[0].answers[fresh] = blank(1)
    batch = np.repeat(evidence.labels[fresh], 3)
    return replace(evidence, fresh=fresh, batch_labels=batch, batch_former=np.full(len(batch), -1))


def test_shuffled_labels_among_returning_classes_are_refused():
    evidence = returning()
    evidence.scores[evidence.fresh] = evidence.scores[np.random.default_rng(0).permutation(evidence.fresh)]
    assert rules(evidence) == ["not learned"]


def test_a_batch_of_last_months_mistakes_is_accepted():
    evidence = returning()
    evidence.scores[evidence.fresh, (evidence.labels[evidence.fresh] + 1) % 10] += 9
    assert rules(evidence) == []


def test_good_examples_of_old_classes_do_not_hide_shuffled_new_ones():
    evidence = fair(old=30, new=3)
    new = evidence.fresh
    evidence.scores[new] = evidence.scores[np.random.default_rng(0).permutation(new)]
    batch = np.repeat(evidence.labels, 3)
    mixed = replace(evidence, fresh=np.arange(660), batch_labels=batch, batch_former=np.full(len(batch), -1))
    (finding,) = judge(mixed, GateSpec()).findings
    assert (finding.rule, finding.classes) == ("not learned", ("c30", "c31", "c32"))


def test_one_old_class_sent_under_another_old_name_is_refused():
    evidence = returning(skill=6)
    misfiled = evidence.fresh[evidence.labels[evidence.fresh] == 2]
    evidence.scores[misfiled, 5] += 6
    evidence.scores[evidence.labels == 5, 2] += 6
    findings = judge(evidence, GateSpec()).findings
    assert (findings[0].rule, findings[0].classes) == ("same class", ("c2", "c5"))


def test_a_new_class_of_one_example_is_not_blamed_for_failing_the_users_holdout():
    evidence = fair(new=1)
    evidence.scores[:, -1] -= 50
    lone = replace(evidence, fresh=NONE, given=np.arange(220), batch_labels=np.array([10]), batch_former=np.array([-1]))
    verdict = judge(lone, GateSpec())
    assert (verdict.findings, verdict.unjudged) == ((), ("c10",))
