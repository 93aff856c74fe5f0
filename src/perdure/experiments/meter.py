"""What learning costs in time and memory."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch


class Meter:
    def __init__(self, device: torch.device, seconds: float = 0.0, peak_bytes: int = 0) -> None:
        """It goes on from these readings."""
        self.device, self._peak_bytes = device, peak_bytes
        self._start = self._now() - seconds
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
        # Without this, which only Linux has, the peak is that of the whole process so far.
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")

    @property
    def seconds(self) -> float:
        return self._now() - self._start

    @property
    def peak_bytes(self) -> int:
        if self.device.type == "cuda":
            return max(self._peak_bytes, torch.cuda.max_memory_allocated(self.device))
        if sys.platform == "win32":
            return 0
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        return max(self._peak_bytes, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit)

    @contextmanager
    def paused(self) -> Iterator[float]:
        """The seconds so far. Those inside do not count."""
        seconds = self.seconds
        yield seconds
        self._start = self._now() - seconds

    def credit(self, seconds: float) -> None:
        """Count work that another run did."""
        self._start -= seconds

    def _now(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return time.perf_counter()
