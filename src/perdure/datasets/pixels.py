"""Many small encoded images as one array."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from perdure.data.images import decode
from perdure.errors import PerdureError
from perdure.progress import bar


def pixels(content: Path | bytes, side: int, channels: int, *, resize: bool = False) -> np.ndarray:
    """uint8 (side, side, channels). A `PerdureError` gives only the cause, as `decode`'s does."""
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
