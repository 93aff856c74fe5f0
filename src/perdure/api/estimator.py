"""A scikit-learn estimator. Each batch goes through `learn`, on a model that it holds in memory between calls."""

import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from perdure import progress
from perdure.api.learning import learn
from perdure.api.pruning import prune
from perdure.api.results import Learned
from perdure.core.net import Net
from perdure.core.task import Examples
from perdure.engine.learner import Learner
from perdure.errors import PerdureError
from perdure.methods import registry
from perdure.store.store import Store

CPU = torch.device("cpu")


class BadInputError(PerdureError, ValueError):
    """scikit-learn and its users expect a ValueError."""


class Classifier(ClassifierMixin, BaseEstimator):
    """A classifier of feature vectors that takes new classes at any time.

    `recipe`, `backbone` and `settings` are those of `perdure.learn`. With `standardise`, each column is centred and
    scaled as it was in the first batch. Every batch is learned: what the gate holds against one is a warning, and
    `update_` has its whole verdict.
    """

    classes_: np.ndarray
    update_: Learned
    _files: dict[str, bytes]

    def __init__(
        self,
        recipe: str = "auto",
        *,
        backbone: str | None = None,
        settings: Mapping[str, Any] | None = None,
        standardise: bool = True,
    ) -> None:
        self.recipe, self.backbone, self.settings, self.standardise = recipe, backbone, settings, standardise

    def fit(self, X: Any, y: Any) -> Self:
        """Start afresh."""
        for name in ("_files", "_net", "classes_"):
            if hasattr(self, name):
                delattr(self, name)
        return self.partial_fit(X, y)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn a batch of new or returning classes. `classes` may name some ahead, which then have probability 0."""
        first = not self.__sklearn_is_fitted__()
        X, y = validate_data(self, X, y, reset=first, dtype=np.float64)
        check_classification_targets(y)
        every = unique_labels(y, *([] if first else [self.classes_]), *([] if classes is None else [classes]))
        if first:
            self._scaler = StandardScaler(with_mean=self.standardise, with_std=self.standardise)
            self._scaler.set_output(transform="default").fit(X)
            self._names: dict[Any, str] = {}
        names = dict(self._names)
        for label in np.unique(y).tolist():
            # The number keeps apart the labels that perdure would take for one name, such as "a" and "A ".
            names.setdefault(label, f"{label!r} #{len(names) + 1}")
        try:
            self._learn(self._scaler.transform(X), [names[label] for label in y.tolist()], first)
        except PerdureError as error:
            raise BadInputError(str(error)) from error
        self._names, self.classes_ = names, every
        for finding in self.update_.verdict.findings if self.update_.verdict else ():
            warnings.warn(finding.evidence, stacklevel=2)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, with a column for each of `classes_`."""
        check_is_fitted(self)
        X = self._scaler.transform(validate_data(self, X, reset=False, dtype=np.float64))
        try:
            scores = self._net.scores(Examples(torch.tensor(X, dtype=torch.float32), torch.zeros(len(X))))
        except PerdureError as error:
            raise BadInputError("X holds numbers that are too large for float32. Scale them down.") from error
        columns = {self._names.get(label): place for place, label in enumerate(self.classes_.tolist())}
        probabilities = np.zeros((len(X), len(self.classes_)), np.float32)
        probabilities[:, [columns[name] for name in self._net.classes]] = (scores / self._net.temperature).softmax(1)
        return probabilities

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def _learn(self, vectors: np.ndarray, labels: list[str], first: bool) -> None:
        chosen: dict[str, Any] = {"recipe": self.recipe, "backbone": self.backbone} if first else {}
        with tempfile.TemporaryDirectory() as folder, progress.silenced():
            model = Path(folder, "model")
            if not first:
                _unpack(self._files, model)
            update = learn(model, vectors, labels, new=first, settings=self.settings, force=True, device=CPU, **chosen)
            prune(model, keep=1)
            files = {x.relative_to(model).as_posix(): x.read_bytes() for x in model.rglob("*") if x.is_file()}
            self._net, self._files, self.update_ = _opened(model), files, update

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __getstate__(self) -> dict[str, Any]:
        """A copy holds the model's own files, so it does not depend on the layout of any torch module."""
        return {name: value for name, value in super().__getstate__().items() if name != "_net"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_files" in state:
            with tempfile.TemporaryDirectory() as folder:
                _unpack(self._files, Path(folder))
                self._net = _opened(Path(folder))


def _unpack(files: Mapping[str, bytes], model: Path) -> None:
    for name, content in files.items():
        (model / name).parent.mkdir(parents=True, exist_ok=True)
        (model / name).write_bytes(content)


def _opened(model: Path) -> Net:
    version = (store := Store(model)).version()
    return Learner.open(store, version, registry.resolve(version.recipe), None, CPU).net
