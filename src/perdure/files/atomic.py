"""Atomic writes, and the system's errors in the user's terms."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from perdure.errors import PerdureError

UNFINISHED = ".*.tmp"
"""The files that a killed `write` leaves."""


def write(path: Path, content: bytes, *, private: bool = False) -> None:
    """Replace a file whole, or not at all."""
    unfinished = path.parent / UNFINISHED.replace("*", secrets.token_hex(8))
    mode = 0o600 if private else 0o666
    try:
        with open(unfinished, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    except BaseException:
        with suppress(OSError):
            unfinished.unlink()
        raise


def make_folder(folder: Path) -> None:
    """Make a folder and its parents. The system's own words for a file in the way, "File exists", name no file."""
    for place in (folder, *folder.parents):
        if os.path.lexists(place) and not place.is_dir():
            raise NotADirectoryError(errno.ENOTDIR, f"{place} is not a folder")
    folder.mkdir(parents=True, exist_ok=True)


def sync(folder: Path) -> None:
    """Make the names in a folder survive a power cut. Windows has no such call."""
    if os.name == "posix":
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # nor have some network and container file systems
                raise
        finally:
            os.close(handle)


@contextmanager
def explained(action: str, advice: str = "Nothing was changed.") -> Iterator[None]:
    """Turn a full disk or a missing permission into a message: "Could not <action>: <cause>. <advice>"."""
    try:
        yield
    except OSError as error:
        raise PerdureError(f"Could not {action}: {error.strerror or error}. {advice}") from error
