"""Every method and wrapper, in a run of two tasks on few images and on many.

Short of the full size, only the first recipe of each family goes through the command line, and only on the few.
Ridge heads then have 1,024 random features, since their solve takes as long for any number of images.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from perdure.methods import registry
from perdure.methods.frozen.ridge import RidgeSpec
from sections import runs
from sections.bench import Bench
from sections.calls import Call, show

RECIPES = [*registry.METHODS, *(f"er+{name}" for name in registry.WRAPPERS)]


def family(recipe: str) -> str:
    return registry.find(recipe).__module__.rpartition(".")[0]


def measure(bench: Bench) -> None:
    def run(recipe: str, data: Path) -> Iterator[tuple[str, Call]]:
        narrow = bench.size != "full" and RidgeSpec in registry.sections(recipe)
        settings = runs.settings(recipe) | ({"ridge.features": 1024} if narrow else {})
        yield recipe, Call("run", recipe, "data-2", out=bench.fresh(), data=data, settings=settings)

    firsts = {family(recipe): recipe for recipe in reversed(RECIPES)}.values()
    for place, count in enumerate(bench.sized([40], [40, 200], [200, 10_000])):
        data = bench.inputs("image", count, size=runs.SIZE)
        for recipe in RECIPES:
            command = bench.sized(recipe == "er", recipe in firsts and not place, True)
            show(f"{count:,} images: ", partial(run, recipe, data), command)
