"""Many small encoded images as one array."""

import struct
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from perdure.data.images import decode
from perdure.errors import PerdureError
from perdure.progress import bar

_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"


def pixels(content: Path | bytes, side: int, channels: int, *, resize: bool = False) -> np.ndarray:
    """uint8 (side, side, channels). A `PerdureError` gives only the cause, as `decode`'s does."""
    if isinstance(content, bytes) and (plain := _plain_png(content, side, channels)) is not None:
        return plain
    image = decode(content, least_side=2 * side if resize else None)
    if image.size != (side, side):
        if not resize:
            raise PerdureError(f"the image is {image.width} x {image.height}, not {side} x {side}")
        image = image.resize((side, side), Image.Resampling.LANCZOS)
    return np.asarray(image)[:, :, :channels]


def stacked(
    contents: Sequence[Path | bytes],
    side: int,
    channels: int,
    *,
    resize: bool = False,
    place: Callable[[int], str] | None = None,
) -> np.ndarray:
    """uint8 (N, side, side, channels). `place` says where the image at a position came from, if not from a file."""
    images = np.empty((len(contents), side, side, channels), np.uint8)
    with bar("Decoding images", len(contents)) as advance:
        for at, content in enumerate(contents):
            try:
                images[at] = pixels(content, side, channels, resize=resize)
            except PerdureError as error:
                where = place(at) if place else str(content)
                raise PerdureError(f"{where}: {error}. Copy or download the data set again.") from error
            advance(1)
    return images


def _plain_png(content: bytes, side: int, channels: int) -> np.ndarray | None:
    """A sound 8-bit PNG that holds only a header and one block of pixels, or None for anything else.

    At these sizes, opening a file costs Pillow more than decoding it, so the block goes straight to its decoder.
    """
    mode, colour_type = ("L", 0) if channels == 1 else ("RGB", 2)
    header = b"\x89PNG\r\n\x1a\n" + struct.pack(">I4sIIBB3x", 13, b"IHDR", side, side, 8, colour_type)
    if not (content.startswith(header) and content[37:41] == b"IDAT" and content.endswith(_PNG_END)):
        return None
    if zlib.crc32(content[37:-16]) != int.from_bytes(content[-16:-12]):
        return None
    try:
        image = Image.frombytes(mode, (side, side), content[41:-16], "zip", mode)
    except ValueError:
        return None
    return np.frombuffer(image.tobytes(), np.uint8).reshape(side, side, channels)
