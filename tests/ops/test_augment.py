import pytest
import torch
from torch.nn import functional as F

from perdure.ops import augment


@pytest.fixture
def images():
    torch.manual_seed(0)
    return torch.randint(1, 256, (1, 3, 8, 8), dtype=torch.uint8).repeat(2500, 1, 1, 1)


def test_crop_and_flip_give_every_window_and_its_mirror_and_nothing_else(images):
    padded = F.pad(images[0], (4, 4, 4, 4))
    windows = [padded[:, top : top + 8, left : left + 8] for top in range(9) for left in range(9)]
    expected = torch.stack([*windows, *(window.flip(2) for window in windows)])
    assert torch.equal(augment.augmented(images, "crop-flip").unique(dim=0), expected.unique(dim=0))


def test_flip_gives_the_image_and_its_mirror_and_nothing_else(images):
    expected = torch.stack([images[0], images[0].flip(2)])
    assert torch.equal(augment.augmented(images, "flip").unique(dim=0), expected.unique(dim=0))


def test_brightness_scales_each_image_by_up_to_a_quarter_and_never_wraps_around():
    torch.manual_seed(0)
    found = augment.brightened(torch.tensor([100, 255], dtype=torch.uint8).repeat(2000, 1, 1, 1))[:, 0, 0]
    assert (found.amin(0).tolist(), found.amax(0).tolist()) == ([75, 192], [125, 255])


def test_a_resized_crop_covers_from_a_twelfth_to_all_of_the_image():
    torch.manual_seed(0)
    ramp = torch.arange(64, dtype=torch.uint8).mul(4).expand(64, 64)
    found = augment.resized_crop(torch.stack([ramp, ramp.T]).repeat(500, 1, 1, 1)).float()
    width, height = ((found.amax((2, 3)) - found.amin((2, 3))) / 252).T
    assert 0.07 < (width * height).min() < 0.1 < 0.9 < (width * height).max()
    assert 0.72 < (width / height).min() < 0.8 < 1.25 < (width / height).max() < 1.38
