import os
import shutil
from types import SimpleNamespace

import pytest

# On a busy machine, threads that wait for each other make hundreds of tiny updates many times slower. Set before torch
# is imported, this holds in fixtures of any scope and in every process that a test starts.
os.environ["OMP_NUM_THREADS"] = "1"

# httpcore hands this to epoll, which overflows beyond 24 days.
if timeout := os.environ.get("HF_HUB_ETAG_TIMEOUT"):
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(timeout), 2_000_000))


@pytest.fixture(autouse=True)
def disk():
    """What every disk reports, so that no test depends on how full the real one is. A test may change it."""
    usage = SimpleNamespace(total=2**40, free=2**39)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: usage)
        yield usage


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """The folder of a tiny CLIP. open_clip is slow to import, so only the tests that ask for this wait for it."""
    from nets.tiny_clip import write_clip

    return write_clip(tmp_path_factory.mktemp("clip") / "tiny")
