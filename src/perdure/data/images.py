"""An image as a viewer shows it."""

import io
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Lock
from typing import IO

import numpy as np
from PIL import Image, ImageOps, JpegImagePlugin, PngImagePlugin, UnidentifiedImageError

from perdure.data.arrays import as_pixels
from perdure.data.colour import to_rgb
from perdure.data.files import reason
from perdure.data.source import Content
from perdure.errors import PerdureError
from perdure.settings.limits import MOST_PIXELS

# Pillow's own guard, which has no setting per call, would refuse the photos of a 200-megapixel phone.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)

# A closed list, since Pillow hands EPS to Ghostscript. Only a file past the first two makes it load every plugin.
_FORMATS = (
    JpegImagePlugin.JpegImageFile.format,
    PngImagePlugin.PngImageFile.format,
    "WEBP",
    "GIF",
    "BMP",
    "TIFF",
    "PPM",
)
_TOO_LARGE = f"the image has more than {MOST_PIXELS // 10**6} megapixels"
# A caller's image may still be unread, and may occur twice in one batch.
_LOADING = Lock()


def decode(content: Content, *, least_side: int | None = None) -> Image.Image:
    """A new upright 8-bit RGB image without metadata. Safe to call from many threads.

    With `least_side`, a large JPEG is decoded at a half, a quarter or an eighth of its size, as long as its short side
    keeps that many pixels. A `PerdureError` gives only the cause, for the caller to put after the place.
    """
    try:
        if isinstance(content, Path):
            with content.open("rb") as file:
                return _read(file, least_side)
        if isinstance(content, bytes):
            return _read(io.BytesIO(content), least_side)
        if isinstance(content, np.ndarray):
            return _shown(Image.fromarray(as_pixels(content)))
        if not isinstance(content, Image.Image):
            raise PerdureError("it is a text, not an image")
        if content.format == "EPS":
            raise PerdureError("EPS images are not read")
        _check_size(content)
        with _LOADING:
            copy = content.copy()
        copy.format = content.format
        return _shown(copy)
    except PerdureError, MemoryError:
        raise
    except FileNotFoundError as error:
        raise PerdureError("the file does not exist") from error
    except UnidentifiedImageError as error:
        raise PerdureError("the file is damaged, or not an image in a supported format") from error
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise PerdureError(_TOO_LARGE) from error
    except Exception as error:  # Decoders raise almost any type on damaged bytes.
        fault = "the file cannot be read" if getattr(error, "errno", None) else "the image is truncated or damaged"
        raise PerdureError(f"{fault} ({reason(error).strip()})") from error


def _read(file: IO[bytes], least_side: int | None) -> Image.Image:
    start = file.read(8)
    if not start:
        raise PerdureError("the file is empty")
    with Image.open(file, formats=_container_formats() if start[4:] == b"ftyp" else _FORMATS) as image:
        _check_size(image)
        # HEIF answers a draft with its embedded preview, which is compressed much harder than the photo.
        if least_side and isinstance(image, JpegImagePlugin.JpegImageFile):
            image.draft(None, (least_side, least_side))
        image.load()
        return _shown(image)


@cache
def _container_formats() -> tuple[str, ...]:
    from pillow_heif import register_heif_opener

    register_heif_opener()
    return "AVIF", "HEIF"


def _check_size(image: Image.Image) -> None:
    if image.width * image.height > MOST_PIXELS:
        raise PerdureError(f"{_TOO_LARGE} ({image.width} x {image.height})")
    if not image.width or not image.height:
        raise PerdureError("the image has no pixels")


def _shown(image: Image.Image) -> Image.Image:
    """Turns the image given, which must be loaded and not the caller's own."""
    # Viewers pass over damaged EXIF. In place, the turn is kept even when Pillow then fails to rewrite the other tags.
    with suppress(Exception):
        ImageOps.exif_transpose(image, in_place=True)
    shown = to_rgb(image)
    shown.info = {}
    return shown
