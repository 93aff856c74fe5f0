"""What torchrun tells a process that it starts."""

import os


def launched_rank() -> int | None:
    """This process's place among several. None if it is alone."""
    told = all(name in os.environ for name in ("TORCHELASTIC_RUN_ID", "RANK", "LOCAL_RANK"))
    return int(os.environ["RANK"]) if told and os.environ.get("WORLD_SIZE", "1") != "1" else None
