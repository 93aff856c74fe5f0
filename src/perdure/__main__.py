"""The `perdure` process. What is tuned here is global, so the Python API leaves it to its caller."""

import ctypes
import gc
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def run() -> None:
    # With its usual threshold the collector takes a third of the time that torch needs to import, and more at exit.
    gc.set_threshold(100_000)
    if "OMP_WAIT_POLICY" not in os.environ:
        # By default torch's threads spin for so long that one busy core makes them three times slower.
        # A tenth of this count would put them to sleep a hundred times in every training step.
        os.environ.setdefault("GOMP_SPINCOUNT", "30000")
    if platform.libc_ver()[0] == "glibc":
        # glibc hands freed activations back to the system after every training step, and then faults them in again.
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**30)
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**25)
    from perdure.cli import main

    try:
        main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()
