"""Arrays and tensors as vectors or pixels."""

from typing import Any

import numpy as np

from perdure.errors import PerdureError


def as_array(value: Any) -> np.ndarray:
    """A NumPy view where possible. Tensors are known by their methods, since importing torch takes over a second."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":
            value = value.float()
    return np.asarray(value)


def channel_axis(shape: tuple[int, ...]) -> int | None:
    """Where a three-axis image keeps its colours."""
    for axis, sizes in ((2, (3,)), (0, (1, 3)), (2, (1, 4)), (0, (4,))):
        if shape[axis] in sizes:
            return axis
    return None


def pixel_fault(image: np.ndarray) -> str | None:
    """Why an array is not an image, if it is not."""
    if image.ndim not in (2, 3) or not image.size or (image.ndim == 3 and channel_axis(image.shape) is None):
        return f"an image's shape must be (H, W), (H, W, C) or (C, H, W) with 1, 3 or 4 channels, not {image.shape}"
    if image.dtype.kind not in "buif":
        return f"pixels must be numbers, not {image.dtype}"
    if image.dtype == np.uint8:
        return None
    low, high = image.min(), image.max()
    # Resampling in floating point overshoots by a rounding error.
    least, most = (-1e-3, 1 + 1e-3) if image.dtype.kind == "f" else (0, 255)
    if least <= low and high <= most:
        return None
    return (
        f"pixels must be integers from 0 to 255 or floats from 0 to 1, but these are {image.dtype} from {low:g} to "
        f"{high:g}; rescale them, and do not normalise them"
    )


def as_pixels(image: np.ndarray) -> np.ndarray:
    """uint8 of shape (H, W), (H, W, 3) or (H, W, 4)."""
    if fault := pixel_fault(image):
        raise PerdureError(fault)
    if image.ndim == 3:
        image = np.moveaxis(image, 0, 2) if channel_axis(image.shape) == 0 else image
        image = image[..., 0] if image.shape[2] == 1 else image
    if image.dtype.kind in "bf":
        image = np.rint(image.astype(np.float32).clip(0, 1) * 255)
    return np.ascontiguousarray(image, dtype=np.uint8)
