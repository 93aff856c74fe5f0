import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from perdure.data import images
from perdure.data.images import decode
from perdure.errors import PerdureError

ORIENTATION = 0x0112
# Four flat quarters: every turn and flip differs, and lossy formats stay close.
PIXELS = np.array([[[200, 40, 40], [40, 200, 40]], [[40, 40, 200], [220, 220, 220]]], np.uint8)
PIXELS = PIXELS.repeat(32, 0).repeat(48, 1)
STORED = {
    1: PIXELS,
    2: PIXELS[:, ::-1],
    3: PIXELS[::-1, ::-1],
    4: PIXELS[::-1],
    5: PIXELS.swapaxes(0, 1),
    6: np.rot90(PIXELS),
    7: PIXELS[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(PIXELS, -1),
}


def saved(image, form, **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, form, **options)
    return file.getvalue()


def exif(orientation):
    tags = Image.Exif()
    tags[ORIENTATION], tags[0x010F] = orientation, "Maker"
    return tags.tobytes()


def assert_shows(content, pixels, within=0):
    image = decode(content)
    assert (image.mode, image.size) == ("RGB", (pixels.shape[1], pixels.shape[0]))
    assert np.abs(np.asarray(image, float) - pixels).mean() <= within


@pytest.mark.parametrize("form", ["PNG", "BMP", "TIFF", "PPM", "GIF", "JPEG", "WEBP", "AVIF"])
def test_the_content_decides_the_format_not_the_name(tmp_path, form):
    (tmp_path / "a.jpg").write_bytes(saved(PIXELS, form))
    assert_shows(tmp_path / "a.jpg", PIXELS, within=4 if form in ("JPEG", "WEBP", "AVIF") else 0)


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_a_turned_photo_matches_its_upright_twin(form, orientation):
    photo = saved(STORED[orientation], form, exif=exif(orientation))
    assert_shows(photo, PIXELS, within=4)
    assert_shows(Image.open(io.BytesIO(photo)), PIXELS, within=4)


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_heic_photo_matches_its_upright_twin(orientation):
    file = io.BytesIO()
    pillow_heif.from_pillow(Image.fromarray(STORED[orientation])).save(file, quality=90, exif=exif(orientation))
    assert_shows(file.getvalue(), PIXELS, within=4)


def test_damaged_exif_is_passed_over():
    assert_shows(saved(PIXELS, "PNG", exif=b"Exif\0\0not a header"), PIXELS)


def test_metadata_is_stripped_and_the_callers_image_is_untouched():
    photo = Image.open(io.BytesIO(saved(STORED[6], "JPEG", exif=exif(6))))
    with ThreadPoolExecutor(4) as pool:
        shown = list(pool.map(decode, [photo] * 8))
    assert [(image.size, image.info, dict(image.getexif())) for image in shown] == [((96, 64), {}, {})] * 8
    assert (photo.size, photo.getexif()[ORIENTATION]) == ((64, 96), 6)


@pytest.mark.parametrize("form", ["PNG", "TIFF", "PPM"])
@pytest.mark.parametrize("top", [256, 2], ids=["full", "dark"])
def test_a_16_bit_ramp_matches_its_8_bit_twin(form, top):
    ramp = np.arange(top, dtype=np.uint16)[None]
    deep = saved(ramp * 257, form)
    assert_shows(deep, np.dstack([ramp] * 3))
    assert_shows(Image.open(io.BytesIO(deep)), np.dstack([ramp] * 3))


@pytest.mark.parametrize("white", [1, 255, 65535])
def test_a_float_image_takes_the_usual_range_that_holds_it(white):
    ramp = np.arange(200)[None]
    assert_shows(saved((ramp * white / 255).astype(np.float32), "TIFF"), np.dstack([ramp] * 3))


@pytest.mark.parametrize(("mode", "form", "within"), [("P", "PNG", 0), ("CMYK", "TIFF", 0), ("CMYK", "JPEG", 4)])
def test_palette_and_cmyk_images_keep_their_colours(mode, form, within):
    assert_shows(saved(Image.fromarray(PIXELS).convert(mode, palette=Image.Palette.ADAPTIVE), form), PIXELS, within)


@pytest.mark.parametrize(
    ("mode", "colour", "options", "shown"),
    [
        ("RGBA", (0, 0, 0, 0), {}, (255, 255, 255)),
        ("RGBA", (255, 0, 0, 128), {}, (255, 127, 127)),
        ("LA", (0, 128), {}, (127, 127, 127)),
        ("P", 0, {"transparency": 0}, (255, 255, 255)),
        ("RGB", (1, 2, 3), {"transparency": (1, 2, 3)}, (255, 255, 255)),
        ("I;16", 300, {"transparency": 300}, (255, 255, 255)),
    ],
)
def test_transparency_lies_on_white(mode, colour, options, shown):
    assert decode(saved(Image.new(mode, (2, 2), colour), "PNG", **options)).getpixel((0, 0)) == shown


def test_a_colour_profile_is_applied_and_a_broken_one_passed_over():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    renamed = srgb.replace("sRGB".encode("utf-16-be"), "Swap".encode("utf-16-be"))
    red_for_blue = renamed.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    assert_shows(saved(PIXELS, "PNG", icc_profile=red_for_blue), PIXELS[..., ::-1], within=1)
    assert_shows(saved(PIXELS, "PNG", icc_profile=b"broken"), PIXELS)


@pytest.mark.parametrize(
    "array",
    [PIXELS, PIXELS.astype(np.int64), PIXELS / 255, PIXELS.transpose(2, 0, 1), np.insert(PIXELS, 3, 255, axis=2)],
    ids=["uint8", "int64", "float", "channels first", "alpha"],
)
def test_arrays_in_each_layout_are_the_same_image(array):
    assert_shows(array, PIXELS)


@pytest.mark.parametrize(("least_side", "size"), [(None, (96, 64)), (33, (96, 64)), (32, (48, 32)), (9, (24, 16))])
def test_a_jpeg_shrinks_only_while_its_short_side_stays_large_enough(least_side, size):
    assert decode(saved(STORED[6], "JPEG", exif=exif(6)), least_side=least_side).size == size


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(b"", "the file is empty", id="empty"),
        pytest.param(b"<html>404</html>", "not an image", id="garbage"),
        pytest.param(saved(PIXELS, "JPEG")[:-100], "truncated", id="short JPEG"),
        pytest.param(saved(PIXELS, "PNG")[:-100], "truncated", id="short PNG"),
        pytest.param(saved(PIXELS, "EPS"), "not an image in a supported format", id="EPS"),
        pytest.param(PIXELS / 127.5 - 1, "do not normalise", id="normalised"),
        pytest.param("hello", "a text, not an image", id="text"),
    ],
)
def test_a_bad_image_gives_its_cause(content, cause):
    with pytest.raises(PerdureError, match=cause):
        decode(content)


def test_a_missing_file_says_so(tmp_path):
    with pytest.raises(PerdureError, match="does not exist"):
        decode(tmp_path / "gone.jpg")


def test_an_image_over_the_limit_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(images, "MOST_PIXELS", 1000)
    with pytest.raises(PerdureError, match=r"megapixels \(96 x 64\)"):
        decode(saved(PIXELS, "PNG"))
