import io

import numpy as np
import pytest
from PIL import Image

from perdure.data.intake import expand, fingerprint, reduce, reduced
from perdure.data.read import read_inputs
from perdure.errors import PerdureError
from perdure.settings.spec import Intake

IMAGES, TEXTS = Intake(kind="image", size=16), Intake(kind="text", size=100)


@pytest.mark.parametrize(("side", "kept"), [(8, 8), (16, 16), (200, 16)])
def test_an_image_becomes_its_central_square_and_is_never_enlarged(side, kept):
    pixels = np.zeros((side, 3 * side, 3), np.uint8)
    pixels[:, side - side // 4 : 2 * side + side // 4] = (10, 200, 30)
    square = expand(reduce(pixels, IMAGES), IMAGES)
    assert square.shape == (kept, kept, 3)
    assert (square == (10, 200, 30)).all()


def test_the_same_pixels_in_another_format_are_a_duplicate():
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 30, 3), dtype=np.uint8))
    image.save(png := io.BytesIO(), "PNG")
    image.save(bmp := io.BytesIO(), "BMP")
    keys = [fingerprint(reduce(item, IMAGES), IMAGES) for item in (png.getvalue(), bmp.getvalue(), image.rotate(180))]
    assert keys[0] == keys[1] != keys[2]


def test_the_same_words_in_another_case_spacing_or_unicode_form_are_a_duplicate():
    keys = [fingerprint(reduce(text, TEXTS), TEXTS) for text in ("Café closed", " cafe\u0301  CLOSED\n", "cafe closed")]
    assert keys[0] == keys[1] != keys[2]


def test_every_bad_input_is_listed_and_nothing_after_the_first_is_worked_on():
    source, seen = read_inputs(["a", "", "b", " ", "c"], kind="text"), []
    with pytest.raises(PerdureError, match=r"(?s)2 of 5 inputs.*inputs\[1\].*inputs\[3\].*--skip-bad"):
        for _, item in reduced(source, TEXTS, skip_bad=False):
            seen.append(item)
    assert seen == [b"a"]
    assert [item for _, item in reduced(source, TEXTS, skip_bad=True)] == [b"a", b"b", b"c"]


def test_a_vector_of_another_length_is_refused():
    with pytest.raises(PerdureError, match="has 3 numbers, and the model takes 4"):
        reduce(np.ones(3), Intake(kind="vector", size=4))
