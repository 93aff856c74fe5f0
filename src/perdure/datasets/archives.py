"""Tar and zip archives, unpacked once into the cache."""

import errno
import hashlib
import lzma
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from perdure.data.files import reason
from perdure.datasets.cache import CACHE_ADVICE, cache_folder
from perdure.datasets.dataset import damaged
from perdure.errors import PerdureError
from perdure.files.atomic import explained, make_folder
from perdure.progress import note

_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
# zipfile raises RuntimeError for a password or an unknown compression.
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)
Member = tuple[str, int, IO[bytes]]


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) and path.is_file()


def unpacked(archive: Path) -> Path:
    """A folder with the archive's plain files. It appears whole or not at all, and serves until the archive changes."""
    with explained(f"read {archive}", "Check its permissions."), archive.open("rb"):
        status = archive.stat()
    stamp = hashlib.sha256(repr((archive.resolve(), status.st_size, status.st_mtime_ns)).encode()).hexdigest()[:12]
    target = cache_folder() / "unpacked" / f"{archive.name}-{stamp}"
    with explained(f"unpack {archive} into {target.parent}", CACHE_ADVICE):
        if target.is_dir():
            return target
        note(f"Unpacking {archive} into {target}, once.")
        make_folder(target.parent)
        with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as scratch:
            unfinished = Path(scratch) / "files"
            unfinished.mkdir()
            _unpack(archive, unfinished)
            try:
                unfinished.rename(target)
            except OSError:
                if not target.is_dir():  # else another process was quicker
                    raise
    return target


def _unpack(archive: Path, folder: Path) -> None:
    room = shutil.disk_usage(folder).free
    members = _zip_members if archive.suffix.lower() == ".zip" else _tar_members
    try:
        for name, size, content in members(archive):
            # Windows's rules know both kinds of slash, and drives.
            inner = PureWindowsPath(name)
            if inner.anchor or any(part == ".." or ":" in part for part in inner.parts):
                raise PerdureError(f"{archive} holds {name!r}, which points outside it. Get the set from its owners.")
            if (room := room - size) < 0:
                raise OSError(errno.ENOSPC, "the disk has too little room")
            path = folder.joinpath(*inner.parts)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                shutil.copyfileobj(content, file)
    except (*_DAMAGE, OSError) as error:
        if getattr(error, "errno", None):  # the disk's fault; gzip and bz2 raise OSError without a number
            raise
        raise damaged(archive, reason(error).splitlines()[0].rstrip(":")) from error


def _zip_members(archive: Path) -> Iterator[Member]:
    with zipfile.ZipFile(archive) as packed:
        for member in packed.infolist():
            if not member.is_dir() and not stat.S_ISLNK(member.external_attr >> 16):
                with packed.open(member) as content:
                    yield member.filename, member.file_size, content


def _tar_members(archive: Path) -> Iterator[Member]:
    with tarfile.open(archive) as packed:
        for member in packed:
            if member.isfile() and (content := packed.extractfile(member)):
                yield member.name, member.size, content
        # tarfile takes a cut or garbled header for the end, and stops short of gzip's checksum.
        rest = packed.fileobj.read(1 << 24) if packed.fileobj else b""
        if not rest or any(rest):
            raise EOFError("it does not end as an archive does")
