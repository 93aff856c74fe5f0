"""Fetching the files that a set's owners offer openly."""

import hashlib
import urllib.request
from collections.abc import Iterable
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

from perdure.data.files import reason
from perdure.datasets.cache import CACHE_ADVICE
from perdure.errors import PerdureError
from perdure.files import atomic
from perdure.progress import bar, note

_MEGABYTE = 10**6
_PATIENCE_SECONDS = 60
_ADVICE = "Try again, or get the file another way and name the folder that holds it."


class Download(NamedTuple):
    """`md5` is the sum that torchvision lists for the file, if it lists one."""

    url: str
    md5: str | None = None


def fetch(downloads: Iterable[Download], folder: Path) -> None:
    """Put each file that is not yet there into the folder, whole or not at all."""
    for url, md5 in downloads:
        path = folder / url.rpartition("/")[2]
        with atomic.explained(f"write {path}", CACHE_ADVICE):
            if path.is_file():
                continue
            atomic.make_folder(folder)
            note(f"Downloading {url} into {folder}." + ("" if md5 else " No checksum is known for it."))
            content = _receive(url, path.name)
            if md5 and (found := hashlib.md5(content, usedforsecurity=False).hexdigest()) != md5:
                raise PerdureError(f"{url} is not the published file: its MD5 sum is {found}, not {md5}. {_ADVICE}")
            atomic.write(path, content)


def _receive(url: str, name: str) -> bytes:
    pieces = []
    try:
        with urllib.request.urlopen(url, timeout=_PATIENCE_SECONDS) as response:
            # A network's login page would otherwise stay in the cache in place of a file that has no checksum.
            if response.headers.get_content_type() == "text/html":
                raise HTTPException("the server sent a web page")
            promised = response.length or 0
            with bar(f"{name}, MB", -(-promised // _MEGABYTE)) as advance:
                while piece := response.read(_MEGABYTE):
                    pieces.append(piece)
                    advance(1)
        if (received := sum(map(len, pieces))) < promised:
            raise HTTPException(f"the connection closed after {received:,} of {promised:,} bytes")
    except (OSError, HTTPException) as error:
        raise PerdureError(f"Could not download {url}: {reason(error)}. {_ADVICE}") from error
    return b"".join(pieces)
