"""The main job on real data: one process a batch, each batch deleted once learned, in several class orders."""

import argparse
import random
import statistics
import tempfile
from pathlib import Path

from common import Example, examples, learn, perdure


def batches(train: list[Example], count: int, order: int) -> list[list[Example]]:
    """Class k goes to batch k mod `count`. Order 0 takes the classes by name; any other is a shuffle's seed."""
    names = sorted({example.label for example in train})
    if order:
        random.Random(order).shuffle(names)
    return [[example for example in train if example.label in names[start::count]] for start in range(count)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a data set with train and test splits")
    parser.add_argument("--batches", type=int, required=True)
    parser.add_argument("--orders", type=int, default=3)
    parser.add_argument("--recipe", default="auto")
    options = parser.parse_args()
    train, accuracies = examples(options.data, "train"), []
    for order in range(options.orders):
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder, "model")
            settings = ("--recipe", options.recipe, "--set", f"seed={order}")
            results = [learn(model, batch, *settings) for batch in batches(train, options.batches, order)]
            score = perdure("evaluate", model, options.data)
            megabytes = sum(file.stat().st_size for file in model.rglob("*")) / 1e6
        accuracies.append(score["accuracy"])
        print(
            f"order {order}: {sum(result['accepted'] for result in results)} of {len(results)} accepted, "
            f"{len(score['per_class'])} classes, test accuracy {score['accuracy']:.2%}, "
            f"calibration error {score['calibration_error']:.3f}, {megabytes:.0f} MB; {results[-1]['choices'][0]}",
            flush=True,
        )
        for reason in (reason for result in results for reason in result["reasons"]):
            print(f"  refused: {reason}")
    print(f"mean {statistics.mean(accuracies):.2%}, from {min(accuracies):.2%} to {max(accuracies):.2%}")


if __name__ == "__main__":
    main()
