import random
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import deployed
from common import Example, examples


class Case(NamedTuple):
    label_column: str | None
    new: int
    """How many classes the checkpoint lacks."""
    most: int
    """How many training examples of a class are used, for all purposes."""


CASES = {"banking77": Case(None, 17, 200), "cifar100": Case("fine_label", 20, 80)}


def by_class(some: list[Example], most: int) -> dict[str, list[Example]]:
    random.Random(0).shuffle(some)
    classes = defaultdict(list)
    for example in some:
        classes[example.label].append(example)
    return {name: classes[name][:most] for name in sorted(classes)}


def share(classes: dict[str, list[Example]], names: list[str], start: float, end: float) -> list[Example]:
    return [x for name in names for x in classes[name][int(start * len(classes[name])) : int(end * len(classes[name]))]]
