"""Which files count, and the order in which a folder's files are visited."""

import os
from collections.abc import Iterator
from pathlib import Path

from perdure.errors import PerdureError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".heic", ".heif", ".hif", ".avif", ".ppm", ".pgm", ".pbm", ".pnm"),
)
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".xlsx", ".xlsm", ".parquet")
_CLUTTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir", "$recycle.bin", "icon\r"}


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_image(path: Path) -> bool:
    """A broken link counts, so that the image it stood for is reported as missing."""
    return has_image_suffix(path.name) and (path.is_file() or not path.exists())


def is_file(path: str | Path) -> bool:
    """For any text, where pathlib raises on one that is too long to be a path."""
    return os.path.isfile(path)  # noqa: PTH113


def is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES


def existing(path: str | os.PathLike[str]) -> Path:
    """The path, once it is known to exist."""
    if not os.fspath(path):
        raise PerdureError("The path is empty. Name a file or a folder.")
    found = Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib's raises on a name such as ~draft.csv)
    try:
        found.stat()
    except (OSError, ValueError) as error:
        cause = "does not exist" if isinstance(error, FileNotFoundError) else f"cannot be opened ({reason(error)})"
        raise PerdureError(f"{found} {cause}. Check the path.") from error
    return found


def reason(error: Exception) -> str:
    """Why a file could not be read, without the error number and path that `OSError` adds."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def children(folder: Path) -> tuple[list[Path], list[Path]]:
    """A folder's subfolders and its files, each sorted by name, without what systems and editors leave behind."""
    folders: list[Path] = []
    files: list[Path] = []
    try:
        for name in sorted(os.listdir(folder)):  # noqa: PTH208
            if not name.startswith((".", "~$")) and name.lower() not in _CLUTTER:
                path = folder / name
                (folders if path.is_dir() else files).append(path)
    except OSError as error:
        raise PerdureError(f"The folder {folder} cannot be read: {reason(error)}. Check its permissions.") from error
    return folders, files


def walk(folder: Path) -> Iterator[Path]:
    """Every file at any depth, a folder's own before its subfolders'. Links are followed, but never back up."""
    seen = {folder.parent.resolve(), *folder.parent.resolve().parents, *folder.resolve().parents} - {folder.resolve()}
    pending = [folder]
    while pending:
        current = pending.pop()
        if (real := current.resolve()) not in seen:
            seen.add(real)
            folders, files = children(current)
            yield from files
            pending.extend(reversed(folders))


def holds_images(folder: Path) -> bool:
    return any(is_image(path) for path in walk(folder))
