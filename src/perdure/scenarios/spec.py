"""A benchmark's name, and its settings."""

import re
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from perdure.datasets.catalogue import NAMES
from perdure.errors import PerdureError, listing, suggestion
from perdure.settings.spec import Section

OWN_DATA = "data"
MOST_TASKS = 1000
PYCIL_ORDER = 1993
CMM_ORDER = 2509
"""On CIFAR-100, this number stands for the order in the code of arXiv 2509.23592, which no seed gives."""
CMM_CLASSES = """
    70 89 11 13 63 53 86 57 41 43  14 98 52 73 95 96 33 16 39 74  25 88 35 28 79 82 72 4 30 17
    59 97 36 38 29 55 83 7 22 48  19 47 2 44 67 71 34 84 6 46  61 8 80 10 49 15 68 9 99 40
    27 45 51 37 21 64 92 24 60 31  5 91 93 90 65 66 77 20 58 62  23 76 75 42 0 26 87 50 3 56
    81 1 94 69 18 78 54 12 85 32
"""
_NAME = re.compile(r"(?P<permuted>permuted-)?(?P<set>.+?)(?:-b(?P<first>\d{1,9}))?-(?P<steps>\d{1,9})")


class BenchmarkSpec(Section):
    section = "benchmark"
    order: int | None = Field(
        default=None,
        ge=0,
        lt=2**32,
        description="0 is the data set's own class order, and any other number seeds a shuffle; unset, 1993 where a "
        "larger task comes first, and otherwise 0. On CIFAR-100, 2509 is the order of cmm's authors.",
    )
    score_on: Literal["test", "validation"] = Field(
        default="test", description="validation takes a tenth of the training examples. Choose settings on it."
    )
    train_per_class: int | None = Field(default=None, ge=1, description="Train on at most so many of a class.")
    test_per_class: int | None = Field(default=None, ge=1, description="Score at most so many of a class.")
    held_out: int | None = Field(
        default=None,
        ge=0,
        description="Training examples of a class that tune and calibrate the head; unset, 20 on a frozen backbone.",
    )
    watched: int = Field(default=10, ge=0, description="Examples of a class that are scored after every epoch.")
    all_outputs: bool = Field(default=False, description="Give the head an output for every class from the start.")
    label_space: Literal["seen", "all"] = Field(
        default="seen", description="The classes that compete in the headline figures, when no task id is given."
    )


@dataclass(frozen=True)
class Benchmark:
    name: str
    dataset: str
    steps: int | None = None
    """How many tasks, not counting a larger first one. None for the data set's own groups of classes."""
    first: int = 0
    """The classes of that first task."""
    permuted: bool = False

    def order(self, spec: BenchmarkSpec) -> int:
        return (PYCIL_ORDER if self.first else 0) if spec.order is None else spec.order


def parse(name: str) -> Benchmark:
    if name in ("cifar100-superclass", "5-datasets"):
        return Benchmark(name, name.removesuffix("-superclass"))
    known = [*(each for each in NAMES if each != "5-datasets"), OWN_DATA]
    match = _NAME.fullmatch(name)
    if not match or match["set"] not in known:
        examples = [f"{each}-{match['steps'] if match else 5}" for each in known]
        raise PerdureError(
            f"There is no benchmark {name!r}.{suggestion(name, examples)} Name a data set and its number of tasks, as "
            "in cifar100-10, cifar100-b50-25 or permuted-mnist-10, or else cifar100-superclass or 5-datasets. The sets "
            f"are {listing(known, len(known))}, where {OWN_DATA} is your own, given with --data."
        )
    if not 1 <= int(match["steps"]) <= MOST_TASKS:
        raise PerdureError(f"A benchmark has from 1 to {MOST_TASKS:,} steps, unlike {name!r}.")
    if match["first"] and (match["permuted"] or not int(match["first"])):
        raise PerdureError(f"The benchmark {name!r} cannot have a first task of {match['first']} classes.")
    return Benchmark(name, match["set"], int(match["steps"]), int(match["first"] or 0), bool(match["permuted"]))
