import threading

import numpy as np
import pytest
import torch
from nets.backbone_checks import check, pictures, reopened
from torch import nn

from perdure.core.state import dump
from perdure.errors import PerdureError
from perdure.nets.backbones import create, rebuild


class Counts(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 3)

    def forward(self, texts):
        return self.layer(torch.tensor([[len(text), text.count("é")] for text in texts], dtype=torch.float32))


class Noted(nn.Identity):
    def get_extra_state(self):
        return "a note"


def convolutions():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.AdaptiveAvgPool2d(2))


def test_an_image_module_gets_pixels_from_0_to_1_and_is_left_alone():
    module, fresh, images = convolutions().eval(), convolutions(), pictures(8)
    before = dump(module), dump(fresh)
    expected = module(torch.tensor(np.stack(images)).permute(0, 3, 1, 2) / 255).flatten(1).detach()
    check(reopened(module, "image", 8, fresh)[1], images, expected)
    assert (dump(module), dump(fresh)) == before
    assert not module.training


def test_a_text_module_gets_the_texts_themselves():
    module, texts = Counts(), ["café é", "", "请问\0😀"]
    check(reopened(module, "text", None, Counts())[1], texts, module(texts).detach())


def test_a_lazy_module_reopens():
    backbone = reopened(nn.LazyLinear(3), "vector", 5, nn.LazyLinear(3))[1]
    assert backbone.module.weight.shape == (3, 5)


def test_a_module_that_works_in_place_leaves_the_examples_alone():
    vectors = -torch.ones(2, 3)
    assert not create(nn.ReLU(inplace=True), "vector", 3)[1](vectors).any()
    assert vectors.eq(-1).all()


def test_a_new_backbone_is_in_one_mode_throughout():
    assert all(module.training for module in create(convolutions().eval(), "image", 8)[1].modules())


def locked():
    module = nn.Identity()
    module.lock = threading.Lock()
    return module


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (nn.Linear(4, 2), r"failed on a float32 tensor of shape \(2, 5\)"),
        (nn.Flatten(0), "one row of features"),
        (nn.GRU(5, 2), "must return a tensor"),
        (Noted(), "_extra_state"),
        (locked(), "deepcopy"),
    ],
)
def test_an_unusable_module_is_refused_at_once(module, cause):
    with pytest.raises(PerdureError, match=cause):
        create(module, "vector", 5)


@pytest.mark.parametrize(("module", "cause"), [(None, "fresh instance"), (nn.Linear(5, 3), "'bias', 'weight'")])
def test_reopening_needs_the_same_module(module, cause):
    description, backbone = create(nn.Linear(5, 2), "vector", 5)
    with pytest.raises(PerdureError, match=cause):
        rebuild(description, backbone.state_dict(), module)
