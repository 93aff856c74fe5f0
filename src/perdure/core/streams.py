"""Random streams named by where they are used, so that no generator's state is ever stored."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def derive(seed: int, *place: int | str) -> int:
    return int.from_bytes(hashlib.sha256(repr((seed, *place)).encode()).digest()[:7])


@contextmanager
def stream(seed: int, *place: int | str) -> Iterator[None]:
    """Inside, torch's random numbers depend on the seed and the place alone. The caller's own are left as they were."""
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices, device_type="cuda"):
        torch.manual_seed(derive(seed, *place))
        yield
