import numpy as np
import pytest

from perdure.auditing import answers
from perdure.auditing.distribution import standing


def test_a_record_holds_the_best_rival_and_the_calibrated_lead_over_it():
    records = answers.measure(2 * np.log([[0.5, 0.3, 0.15, 0.05]] * 2) + 900, np.array([0, 2]), temperature=2)
    assert records[["prediction", "rival"]].tolist() == [(0, 1), (0, 0)]
    assert records["lead"] == pytest.approx(np.log([0.5 / 0.3, 0.15 / 0.5]))
    assert records["rival_confidence"] == pytest.approx([0.3, 0.5])


def test_blocks_change_no_metric_and_leave_the_scores_alone(monkeypatch):
    scores, labels = np.random.default_rng(0).normal(size=(50, 7)), np.arange(50) % 7
    monkeypatch.setattr(answers, "SCORES_AT_ONCE", 21)
    records = answers.measure(scores, labels)
    for name, values in standing(scores, labels).items():
        assert records[name] == pytest.approx(values, abs=1e-6)


def test_every_measured_class_counts_alike_and_an_absent_one_not_at_all():
    records = answers.measure(np.log([[0.8, 0.1, 0.1]] * 4), np.array([0, 0, 0, 2]))
    assert {label: six["ctl"] for label, six in answers.by_class(records).items()} == {0: 0.8, 2: 0.1}
    assert answers.over_classes(records)["ctl"] == 0.45
