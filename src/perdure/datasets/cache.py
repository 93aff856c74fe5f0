"""The per-user folder for downloads and unpacked archives."""

import os
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "perdure" / "datasets"


CACHE_ADVICE = "Set XDG_CACHE_HOME to a writable folder with enough room."
