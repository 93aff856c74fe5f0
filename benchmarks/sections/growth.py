"""Ten times the examples, classes or tasks. The target is 11 times the training time, and no more memory."""

from pathlib import Path

import perdure
from sections import runs
from sections.bench import Bench
from sections.calls import Call


def measure(bench: Bench) -> None:
    def data(classes: int, each: int) -> Path:
        return bench.inputs("image", classes * each, range(classes), size=runs.SIZE)

    def seconds(recipe: str, tasks: int, images: Path) -> float:
        """A run's own measure, which leaves out reading and evaluation."""
        run = perdure.run(recipe, f"data-{tasks}", bench.fresh(), data=images, settings=runs.settings(recipe))
        return run.cost.seconds

    # A first task has nothing to replay or protect, so a base of fewer tasks would be unduly cheap.
    each = bench.sized(5, 40, 300)
    base, wide = data(10, each), data(100, each)
    larger = {"examples": (5, data(10, 10 * each)), "classes": (5, wide), "tasks": (50, wide)}
    for recipe in bench.sized(["er"], ["lda", "er"], ["auto", "lda", "finetune", "ewc", "er", "icarl", "gpm"]):
        _, first = (seconds(recipe, 5, base) for _ in range(2))
        ratios = ", ".join(f"{name} {seconds(recipe, *more) / first:.1f}x" for name, more in larger.items())
        print(f"{recipe}: {first:.2f} s for 5 tasks of 2 classes of {each}; ten times the {ratios}")

    # Features are taken 2,048 at a time, so memory can only level off from there.
    few, peaks = bench.sized(40, 2400, 10_000), []
    for count in (few, 10 * few):
        options = {"new": True, "force": True, "recipe": "lda", "settings": {"backbone": "small-cnn"}}
        peaks.append(Call("learn", bench.fresh(), data(4, count // 4), **options).by_command())
        print(f"learn on {count:,} images: {peaks[-1]}")
    print(f"That is {(peaks[1].mebibytes - peaks[0].mebibytes) * 2**20 / (9 * few):,.0f} bytes for each added image.")
