"""The per-user folder for downloads, unpacked archives and decoded images."""

import hashlib
import io
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from perdure.files import atomic

CACHE_ADVICE = "Set XDG_CACHE_HOME to a writable folder with enough room."
# A smaller file is decoded in a moment.
LEAST_BYTES = 10**6


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "perdure" / "datasets"


def remembered(source: Path, what: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """An array computed from a file, kept under the hash of that file's content. A cache that fails costs only time."""
    if source.stat().st_size < LEAST_BYTES:
        return compute()
    with source.open("rb") as file:
        path = cache_folder() / "decoded" / f"{hashlib.file_digest(file, 'sha256').hexdigest()}-{what}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    array = compute()
    with suppress(OSError), io.BytesIO() as content:
        np.save(content, array)
        atomic.make_folder(path.parent)
        atomic.write(path, content.getvalue())
    return array
