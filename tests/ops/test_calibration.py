import math

import pytest
import torch
from torch.nn import functional as F

from perdure.ops.calibration import calibrate


@pytest.mark.parametrize("scale", [1e-4, 1.0, 5e3])
def test_the_temperature_that_made_the_labels_is_found(scale):
    torch.manual_seed(0)
    logits = 3 * torch.randn(20_000, 8)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    temperature, loss, brier = calibrate(logits * scale + 7 * scale, labels)
    assert temperature == pytest.approx(scale, rel=0.03)
    assert loss == pytest.approx(float(F.cross_entropy(logits, labels)), abs=2e-3)
    assert brier == pytest.approx(float((logits.softmax(1) - F.one_hot(labels)).square().sum(1).mean()), abs=1e-3)


@pytest.mark.parametrize("n", [2, 8, 98])
def test_examples_that_are_all_right_earn_the_confidence_of_laplaces_rule(n):
    labels = torch.arange(n) % 2
    scores = F.one_hot(labels).float()
    confidence = (scores / calibrate(scores, labels).temperature).softmax(1).max()
    assert float(confidence) == pytest.approx((n + 1) / (n + 2), abs=1e-3)


def test_scores_that_are_always_wrong_become_guesses():
    labels = torch.arange(40) % 4
    scores = F.one_hot((labels + 1) % 4).float()
    temperature, loss, _ = calibrate(scores, labels)
    assert float((scores / temperature).softmax(1).max()) == pytest.approx(0.25, abs=0.01)
    assert loss == pytest.approx(math.log(4), abs=0.01)


def test_a_few_wild_scores_decide_the_log_loss_and_not_the_brier_score():
    torch.manual_seed(0)
    labels = torch.arange(4000) % 10
    weaker, stronger = (gap * F.one_hot(labels) + torch.randn(4000, 10) for gap in (2.7, 3.2))
    stronger[torch.arange(0, 4000, 200), 0] -= 60
    assert (stronger.argmax(1) == labels).sum() > (weaker.argmax(1) == labels).sum() + 200
    assert calibrate(stronger, labels).loss > calibrate(weaker, labels).loss
    assert calibrate(stronger, labels).brier < calibrate(weaker, labels).brier


def test_one_class_needs_no_temperature():
    assert calibrate(torch.randn(5, 1), torch.zeros(5, dtype=torch.long)) == (1.0, 0.0, 0.0)
