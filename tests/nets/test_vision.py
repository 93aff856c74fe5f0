import numpy as np
import pytest

from perdure.nets.backbones import create


@pytest.mark.parametrize("shape", [(16, 48), (48, 16), (16, 16)])
def test_an_image_is_cut_to_its_centre_square(shape):
    centre = np.random.default_rng(0).integers(0, 256, (16, 16, 3), dtype=np.uint8)
    image = np.pad(centre, [((side - 16) // 2,) * 2 for side in shape] + [(0, 0)])
    batch = create("small-cnn", "image", 16)[1].collate([image])
    assert np.array_equal(batch[0].permute(1, 2, 0), centre)
