"""Any pixel format as 8-bit sRGB on white."""

import io
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform


def to_rgb(image: Image.Image) -> Image.Image:
    """A new RGB image; the one given is left as it was."""
    profile = image.info.get("icc_profile")
    if image.mode[0] in "IF":
        image = _eight_bit(image)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("LA") if image.mode == "La" else image
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    mode = "CMYK" if image.mode == "CMYK" else "RGB"
    transform = _to_srgb(profile, mode) if profile and isinstance(profile, bytes) else None
    colours = transform.apply(image.convert(mode)) if transform else image.convert("RGB")
    if alpha is None:
        return colours
    page = Image.new("RGB", image.size, "white")
    page.paste(colours, mask=alpha)
    return page


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep grey at 255, which turns nearly all of it white."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    if image.mode.startswith("I;16") or (image.format == "PPM" and image.mode == "I"):
        white = 65535.0
    else:
        # Floats and 32-bit integers declare no range, so take the smallest usual one that holds them.
        usual, peak = (1, 255, 65535) if image.mode == "F" else (255, 65535), float(values.max())
        white = next((top for top in usual if peak <= top * 1.001), peak)
    grey = np.rint(values.clip(0, white) * (255 / white)).astype(np.uint8)
    if isinstance(clear := image.info.get("transparency"), int):
        grey[values == clear] = 255
    return Image.fromarray(grey)


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCmsTransform | None:
    """None when there is nothing to convert, or the profile is unusable, which viewers also pass over."""
    from PIL import ImageCms

    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB"):
            return None
        # Without its one-pixel cache, a transform can be shared between threads.
        return ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except OSError, ImageCms.PyCMSError:
        return None
