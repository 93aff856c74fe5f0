"""demo: the whole job on scikit-learn's handwritten digits, with no download."""

import os
from collections.abc import Callable
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np

from perdure.api.arguments import as_path
from perdure.api.history import rollback
from perdure.api.learning import learn
from perdure.api.reporting import report
from perdure.api.serving import evaluate, predict
from perdure.errors import PerdureError

NAMES = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])
CREATION: dict[str, Any] = {"new": True, "backbone": "small-cnn", "settings": {"ridge.features": 1024}}
"""Digits need few random features, and the stored statistics grow with the square of their number."""


def demo(out: str | os.PathLike[str] | None = None, say: Callable[[str], None] = print) -> Path:
    """Teach three batches, have a bad one refused, roll one back, and return the path of the report.

    With no `out`, it uses the folder perdure-demo, or the first free one of perdure-demo-2, perdure-demo-3 and so on.
    """
    from sklearn.datasets import load_digits

    free = chain(["perdure-demo"], (f"perdure-demo-{n}" for n in count(2)))
    folder = as_path(next(name for name in free if not os.path.lexists(name)) if out is None else out, "--out")
    model, page = folder / "model", folder / "report.html"
    if taken := [path for path in (model, page) if os.path.lexists(path)]:
        raise PerdureError(f"{taken[0]} already exists. Remove it, or give the demo another folder with --out.")
    digits = load_digits()
    images, labels = (digits.images * 255 / 16).astype(np.uint8), digits.target
    test = np.arange(len(labels)) % 4 == 0

    def teach(story: str, rows: np.ndarray, names: np.ndarray) -> None:
        first = not os.path.lexists(model)
        say(story)
        result = learn(model, images[rows], names, **(CREATION if first else {}))
        say(f"  {'Accepted' if result.accepted else 'Refused'}. {' '.join([*result.reasons, standing()])}")

    def standing() -> str:
        result = evaluate(model, images[test], NAMES[labels[test]])
        knows = f"Version {result.version} knows {len(result.per_class)} of the ten names"
        return f"{knows}, and scores {result.accuracy:.1%} on their {result.interval.n} test images."

    first, second, third = (~test & np.isin(labels, batch) for batch in ([0, 1, 2, 3], [4, 5, 6], [7, 8, 9]))
    teach("1. Learn zero to three.", first, NAMES[labels[first]])
    teach("2. Learn four to six, without the old images.", second, NAMES[labels[second]])
    known, strangers = (predict(model, images[test & rows]).unknown_share for rows in (labels < 7, labels >= 7))
    say(f"  It marks {strangers:.0%} of the images of seven to nine as unknown, and {known:.0%} of the others.")
    shuffled = np.random.default_rng(0).permutation(NAMES[labels[third]])
    teach("3. Send seven to nine with their labels shuffled.", third, shuffled)
    teach("4. Send them again as 7, 8 and 9, which the gate cannot know is a slip.", third, labels[third])
    say("5. Those names do not match the others. Roll back.")
    rollback(model)
    say(f"  {standing()}")
    teach("6. Learn seven to nine.", third, NAMES[labels[third]])
    say(f"The model is {model}. Its report is {report(model, page)}.")
    return page
