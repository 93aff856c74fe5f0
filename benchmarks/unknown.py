"""How well `unknown` finds classes that a model was never taught, beside the top-score and Mahalanobis baselines.

Each third of the classes is withheld in turn. The default backbone encodes the data once, for all the models.
"""

import argparse
import logging
import tempfile
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

import perdure
from perdure.core.net import Net
from perdure.core.task import Examples
from perdure.data.intake import expand, reduced
from perdure.data.read import read_labelled
from perdure.engine.learner import Learner
from perdure.methods import registry
from perdure.nets import backbones
from perdure.nets.heads import Linear
from perdure.ops.novelty import odds_against
from perdure.store.store import Store

Split = tuple[np.ndarray, np.ndarray]
RATES = (0.01, 0.05, 0.1)


def features(data: Path, split: str, cache: Path) -> Split:
    if not (file := cache / f"{data.name}-{split}.npz").exists():
        source, blocks, labels = read_labelled(data, split=split), [], []
        backbone = backbones.create(backbones.DEFAULTS[source.kind], source.kind, None)[1]
        encode = Net(backbone, Linear(backbone.width)).encoder()
        for chunk in batched(reduced(source, backbone.intake, skip_bad=False), backbone.chunk, strict=False):
            blocks.append(encode(backbone.collate([expand(item, backbone.intake) for _, item in chunk])))
            labels += [record.label for record, _ in chunk]
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(file, features=torch.cat(blocks).numpy(), labels=np.array(labels))
    return np.load(file)["features"], np.load(file)["labels"]


def rows(split: Split, chosen: np.ndarray) -> Split:
    return split[0][chosen], split[1][chosen]


def mahalanobis(train: np.ndarray, labels: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Lee and others, 2018: the distance to the nearest class mean, under the pooled covariance."""
    names, classes = np.unique(labels, return_inverse=True)
    means = np.stack([train[labels == name].mean(0) for name in names])
    covariance = np.cov((train - means[classes]).T)
    covariance += 1e-3 * covariance.diagonal().mean() * np.eye(len(covariance))
    whitener = np.linalg.inv(np.linalg.cholesky(covariance)).T
    return torch.cdist(torch.from_numpy(test @ whitener), torch.from_numpy(means @ whitener)).amin(1).numpy()


def measure(model: Path, train: Split, test: Split) -> dict[str, float]:
    store, opened = Store(model), perdure.load(model)
    net = Learner.open(store, store.version(), registry.resolve(store.version().recipe), None, torch.device("cpu")).net
    logits = net.scores(Examples(torch.from_numpy(test[0]), torch.zeros(len(test[0])))) / net.temperature
    unit_train, unit_test = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (train[0], test[0]))
    answers, strangers = (
        {rate: opened.predict(test[0], false_alarms=rate) for rate in RATES},
        ~np.isin(test[1], train[1]),
    )
    scores = {
        "unknown": [each.novelty for each in answers[0.05]],
        "top probability": odds_against(logits),
        "top logit": -logits.amax(1),
        "Mahalanobis": mahalanobis(*train, test[0]),
        "Mahalanobis, unit length": mahalanobis(unit_train, train[1], unit_test),
    }
    marked = {rate: np.array([each.unknown for each in answers[rate]]) for rate in RATES}
    return {
        "accuracy on known classes": (np.array([each.label for each in answers[0.05]]) == test[1])[~strangers].mean(),
        **{f"AUROC, {name}": roc_auc_score(strangers, score) for name, score in scores.items()},
        **{f"false alarms at {rate:.0%}": marked[rate][~strangers].mean() for rate in RATES},
        "caught at 5%": marked[0.05][strangers].mean(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a data set with train and test splits")
    parser.add_argument("--cache", type=Path, default=Path("features"), help="where the features are kept")
    parser.add_argument("--batches", type=int, default=6)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="such as method=er")
    parser.add_argument("--validation", action="store_true", help="score a quarter of the training split instead")
    parser.add_argument("--holdout", action="store_true", help="give half of the scored examples as the last holdout")
    options = parser.parse_args()
    logging.getLogger("perdure").setLevel(logging.ERROR)
    train, chance = features(options.data, "train", options.cache), np.random.default_rng(0)
    if options.validation:
        scored = chance.random(len(train[1])) < 0.25
        train, test = rows(train, ~scored), rows(train, scored)
    else:
        test = features(options.data, "test", options.cache)
    last = {}
    if options.holdout:
        given = chance.random(len(test[1])) < 0.5
        last, test = dict(zip(("holdout", "holdout_labels"), rows(test, given), strict=True)), rows(test, ~given)
    names, folds = np.unique(train[1]), []
    for fold in range(3):
        taught = np.delete(names, slice(fold, None, 3))
        with tempfile.TemporaryDirectory() as folder:
            model, first = Path(folder, "model"), {"new": True, "settings": dict(x.split("=") for x in options.set)}
            for start in range(options.batches):
                more = (first if start == 0 else {}) | (last if start + 1 == options.batches else {})
                batch = rows(train, np.isin(train[1], taught[start :: options.batches]))
                perdure.learn(model, *batch, force=True, device="cpu", **more)
            folds.append(measure(model, rows(train, np.isin(train[1], taught)), test))
    for name in folds[0]:
        values = 100 * np.array([fold[name] for fold in folds])
        print(f"{name:32} {values.mean():5.1f} ({values.std(ddof=1):.1f})   {values.round(1)}")


if __name__ == "__main__":
    main()
