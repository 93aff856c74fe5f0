"""What merging two unlike classes costs under several recipes, on scikit-learn's digits."""

import logging
import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import perdure

RECIPES = {"lda": "identity", "vgr": "identity"} | dict.fromkeys(["podnet", "er", "cmm", "icarl"], "small-mlp")
PAIRS = ["01", "38", "27", "49", "56"]


def measure(model: Path, recipe: str) -> list[float]:
    """The accuracy on the two classes: before the merge, after it, and after one with no probe."""
    digits = load_digits()
    inputs, labels = (digits.data / 16).astype(np.float32), digits.target.astype(str)
    test = np.arange(len(labels)) % 3 == 0
    first, second = ~test & (digits.target < 5), ~test & (digits.target >= 5)
    perdure.learn(model, inputs[first], labels[first], new=True, recipe=recipe, backbone=RECIPES[recipe], force=True)
    perdure.learn(model, inputs[second], labels[second], force=True)

    def accuracy(pair: str, merged: bool) -> float:
        perdure.rollback(model, 2)
        if merged:
            perdure.merge_classes(model, *pair)
        answers = perdure.predict(model, inputs[test & np.isin(labels, list(pair))])
        return float(np.mean([answer.label in pair for answer in answers]))

    figures = [float(np.mean([accuracy(pair, merged) for pair in PAIRS])) for merged in (False, True)]
    perdure.prune(model, keep=99, probe=True)
    return [*figures, float(np.mean([accuracy(pair, True) for pair in PAIRS]))]


if __name__ == "__main__":
    logging.getLogger("perdure").setLevel(logging.ERROR)
    for name in RECIPES:
        with tempfile.TemporaryDirectory() as home:
            print(name, *(f"{figure:.1%}" for figure in measure(Path(home, "model"), name)))
