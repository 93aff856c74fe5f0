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
    temperature, loss = calibrate(logits * scale + 7 * scale, labels)
    assert temperature == pytest.approx(scale, rel=0.03)
    assert loss == pytest.approx(float(F.cross_entropy(logits, labels)), abs=2e-3)


@pytest.mark.parametrize("n", [2, 8, 98])
def test_examples_that_are_all_right_earn_the_confidence_of_laplaces_rule(n):
    labels = torch.arange(n) % 2
    scores = F.one_hot(labels).float()
    confidence = (scores / calibrate(scores, labels).temperature).softmax(1).max()
    assert float(confidence) == pytest.approx((n + 1) / (n + 2), abs=1e-3)


def test_scores_that_are_always_wrong_become_guesses():
    labels = torch.arange(40) % 4
    scores = F.one_hot((labels + 1) % 4).float()
    temperature, loss = calibrate(scores, labels)
    assert float((scores / temperature).softmax(1).max()) == pytest.approx(0.25, abs=0.01)
    assert loss == pytest.approx(math.log(4), abs=0.01)


def test_one_class_needs_no_temperature():
    assert calibrate(torch.randn(5, 1), torch.zeros(5, dtype=torch.long)) == (1.0, 0.0)
