"""Short processes beside a yardstick."""

import statistics
from collections.abc import Sequence

from usage import usage


def against(commands: dict[str, Sequence[Sequence[object]]]) -> None:
    """Each name has a command for every round, and the first name is the yardstick. They take turns."""
    rounds = [[usage(*words) for words in turn] for turn in zip(*commands.values(), strict=True)]
    medians = [statistics.median_low(each) for each in zip(*rounds, strict=True)]
    for name, median in zip(commands, medians, strict=True):
        print(f"{name:<24} {median!s:>20}   {median.seconds / medians[0].seconds:.2f} of the first")
