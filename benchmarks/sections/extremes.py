"""12-megapixel JPEGs, long texts, 1,000 classes and 100 versions."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from generated import PHOTO

from sections.bench import Bench
from sections.calls import Call, show

WORDS = 2000
HASHED = {"recipe": "lda", "backbone": "ngrams"}
"""So cheap that what grows with the classes or the versions stands out."""


def measure(bench: Bench) -> None:
    def update(model: Path, data: Path, *verbs: str) -> Iterator[tuple[str, Call]]:
        model = shutil.copytree(model, bench.fresh())
        calls = {
            "learn": Call("learn", model, data, force=True),
            "predict": Call("predict", model, data),
            "evaluate": Call("evaluate", model, data),
            "log": Call("log", model),
            "report": Call("report", model, out=bench.fresh("report.html")),
            "rollback": Call("rollback", model),
            "prune": Call("prune", model),
        }
        return ((verb, calls[verb]) for verb in verbs)

    count = bench.sized(2, 6, 100)
    photos = bench.inputs("image", count, range(4, 6), size=PHOTO)
    show(f"{count} photos of 12 megapixels: ", partial(update, bench.model("image"), photos, "learn"))

    count = bench.sized(4, 20, 1000)
    texts = bench.inputs("text", count, range(4, 6), words=WORDS)
    show(f"{count:,} texts of {WORDS:,} words: ", partial(update, bench.model("text"), texts, "learn", "predict"))

    classes, each = bench.sized(20, 1000, 1000), bench.sized(6, 6, 40)
    first, second = (bench.inputs("text", n * each, range(n)) for n in (classes - 10, classes))
    made = Call("learn", model := bench.fresh(), first, new=True, force=True, **HASHED).by_python()
    print(f"{classes - 10:,} classes at once: {made}")
    verbs = ("learn", "predict", "evaluate", "log", "report")
    show(f"{classes:,} classes: ", partial(update, model, second, *verbs), command=bench.size == "full")

    versions, model = bench.sized(3, 100, 100), bench.fresh()
    for number in range(1, versions):
        data = bench.inputs("text", 20, range(2 * number, 2 * number + 2))
        used = Call("learn", model, data, force=True, **({"new": True} | HASHED if number == 1 else {})).by_python()
        if number in (2, 10, 50):
            print(f"version {number}: learn {used}")
    verbs = ("learn", "predict", "log", "report", "rollback", "prune")
    show(f"{versions} versions: ", partial(update, model, bench.inputs("text", 20, range(2)), *verbs))
