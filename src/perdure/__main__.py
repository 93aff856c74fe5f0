"""The `perdure` process. What is tuned here is global, so the Python API leaves it to its caller."""

import gc
import os
import sys
import warnings

from perdure import allocator


def run() -> None:
    # With its usual threshold the collector takes a third of the time that torch needs to import, and more at exit.
    gc.set_threshold(100_000)
    if "OMP_WAIT_POLICY" not in os.environ:
        # By default torch's threads spin for so long that one busy core makes them three times slower.
        # A tenth of this count would put them to sleep a hundred times in every training step.
        os.environ.setdefault("GOMP_SPINCOUNT", "30000")
    # Pydantic would read the metadata of every installed package, in search of plugins that perdure has no use for.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Pillow would speak of an attack, just before the message that names the image and the limit.
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")
    allocator.keep_freed_memory()
    from perdure.cli import main

    try:
        main()
    finally:
        # Where training has imported Triton, it would report its uncollected objects as leaks.
        if "triton" not in sys.modules:
            gc.freeze()


if __name__ == "__main__":
    run()
