"""Bad updates on real data, through the command: which does the gate refuse?"""

import argparse
import random
import tempfile
from pathlib import Path
from typing import Any

from common import Example, batches, copy_of, examples, learn

RENAMED = 10


def attempt(model: Path, batch: list[Example]) -> dict[str, Any]:
    with copy_of(model) as copy:
        return learn(copy, batch)


def show(what: str, result: dict[str, Any]) -> None:
    findings = result["verdict"]["findings"]
    print(f"{what}: {'accepted' if result['accepted'] else 'refused'}", flush=True)
    for finding in findings:
        print(f"  {finding['evidence']}")


def show_renames(what: str, model: Path, pool: list[Example], names: list[str]) -> None:
    results = [attempt(model, [Example(x.content, "renamed") for x in pool if x.label == name]) for name in names]
    found = [[finding["classes"] for finding in result["verdict"]["findings"]] for result in results]
    named = sum(["renamed", name] in classes for name, classes in zip(names, found, strict=True))
    refused = sum(not result["accepted"] for result in results)
    print(f"{what}: {refused} of {len(names)} refused, {named} with the right old class named", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a data set with train and test splits")
    parser.add_argument("--batches", type=int, required=True)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance = random.Random(options.seed)
    train = examples(options.data, "train")
    chance.shuffle(train)
    months = batches(train, options.batches, options.seed)
    *early, last = months
    names = chance.sample(sorted({x.label for month in early for x in month}), RENAMED)
    spare = [x for name in names for x in [x for x in train if x.label == name][::2]]
    withheld = set(spare)

    with tempfile.TemporaryDirectory() as folder:
        model, tuned = Path(folder, "model"), Path(folder, "tuned")
        first = learn(model, [x for month in early for x in month if x not in withheld], "--set", "auto.adapts=false")
        show(f"All but the last batch, less half of the examples of {RENAMED} classes", first)
        labels = chance.sample([x.label for x in last], len(last))
        shuffled = [Example(x.content, label) for x, label in zip(last, labels, strict=True)]
        show("The last batch with shuffled labels", attempt(model, shuffled))
        show_renames("The other half of a class under a new name", model, spare, names)
        show_renames("A class's test examples under a new name", model, examples(options.data, "test"), names)
        show("finetune, first batch", learn(tuned, months[0], "--recipe", "finetune"))
        show("finetune, second batch", learn(tuned, months[1]))


if __name__ == "__main__":
    main()
