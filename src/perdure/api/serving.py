"""predict and evaluate: use a model's current version."""

import os
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from perdure import progress
from perdure.api.arguments import as_count, as_path, check_data, check_flags, check_names
from perdure.api.results import Choice, ClassAccuracy, Evaluation, Prediction
from perdure.auditing import metrics
from perdure.auditing.intervals import share
from perdure.data.intake import expand, reduced
from perdure.data.labels import check_case
from perdure.data.read import read_inputs, read_labelled
from perdure.data.source import Source
from perdure.engine import devices
from perdure.engine.learner import Learner
from perdure.errors import PerdureError, listing
from perdure.methods import registry
from perdure.store.store import Store

SCORED_AT_ONCE = 64
"""The least, for a backbone that encodes fewer at a time."""


class Model:
    """The version that was current when it was opened. Open it once to predict many times."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        backbone: nn.Module | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        store = Store(as_path(path, "MODEL"))
        version = store.version()
        where = devices.pick(None if device is None else str(device))
        self._net = Learner.open(store, version, registry.resolve(version.recipe), backbone, where).net
        self._encode = self._net.encoder()
        self.version = version.number
        self.classes = list(version.classes)
        self.kind = self._net.backbone.intake.kind

    def predict(
        self, inputs: Any, *, top: int | None = None, skip_bad: bool = False, input_column: str | None = None
    ) -> list[Prediction]:
        """One prediction for each input, in order. For a model of texts, a `str` is a text and a `Path` is a table."""
        top = None if top is None else as_count(top, "top")
        check_flags(skip_bad=skip_bad)
        check_names(input_column=input_column)
        if self.kind != "text":
            check_data(inputs, "The input")
        source = read_inputs(inputs, kind=self.kind, input_column=input_column)
        predictions = []
        for names, _, probabilities in self._probabilities(source, skip_bad):
            confidences, positions = probabilities.topk(min(top or 1, len(self.classes)))
            for name, values, places in zip(names, confidences.tolist(), positions.tolist(), strict=True):
                choices = [Choice(self.classes[place], value) for place, value in zip(places, values, strict=True)]
                predictions.append(Prediction(name, *choices[0], choices if top else None))
        return predictions

    def evaluate(
        self,
        data: Any,
        labels: Any = None,
        *,
        skip_bad: bool = False,
        input_column: str | None = None,
        label_column: str | None = None,
    ) -> Evaluation:
        """Accuracy on labelled data, whose classes are matched with the model's by name."""
        check_data(data, "DATA")
        check_flags(skip_bad=skip_bad)
        check_names(input_column=input_column, label_column=label_column)
        source = read_labelled(
            data, labels, split="test", kind=self.kind, input_column=input_column, label_column=label_column
        )
        check_case(source.classes, self.classes)
        positions = {name: position for position, name in enumerate(self.classes)}
        unknown = [name for name in source.classes if name not in positions]
        rows = []
        if len(unknown) < len(source.classes):
            for _, names, probabilities in self._probabilities(source, skip_bad):
                answers = zip(names, *(part.tolist() for part in probabilities.max(1)), strict=True)
                rows += [(positions[name], best, sure) for name, sure, best in answers if name in positions]
        if not rows:
            raise PerdureError(
                f"The data has no example of a class that the model knows. It has {listing(source.classes, 4)}, "
                f"and the model has {listing(self.classes, 4)}. Check the data and its label column."
            )
        truths, predictions, confidences = map(np.array, zip(*rows, strict=True))
        right = truths == predictions
        counts, hits = (np.bincount(truths, weights, len(self.classes)) for weights in (None, right))
        measured = np.flatnonzero(counts)
        return Evaluation(
            version=self.version,
            accuracy=right.mean(),
            interval=share(right),
            balanced_accuracy=(hits[measured] / counts[measured]).mean(),
            calibration_error=metrics.calibration_error(confidences, right),
            per_class={self.classes[k]: ClassAccuracy(accuracy=hits[k] / counts[k], n=counts[k]) for k in measured},
            unknown_classes=unknown,
            unmeasured_classes=[name for name, count in zip(self.classes, counts, strict=True) if not count],
            confusions=metrics.confusions(self.classes, truths, predictions),
        )

    def _probabilities(self, source: Source, skip_bad: bool) -> Iterator[tuple[list[str], list[str | None], Tensor]]:
        """Names, labels and calibrated (inputs, classes) probabilities, a block at a time."""
        for note in source.notes:
            progress.note(note)
        backbone = self._net.backbone
        usable = reduced(source, backbone.intake, skip_bad)
        with progress.bar("Predicting", source.count) as advance:
            while block := list(islice(usable, max(backbone.chunk, SCORED_AT_ONCE))):
                items = [expand(item, backbone.intake) for _, item in block]
                chunks = (items[start : start + backbone.chunk] for start in range(0, len(items), backbone.chunk))
                features = torch.cat([self._encode(backbone.collate(chunk)) for chunk in chunks])
                with torch.no_grad():
                    probabilities = (self._net.head(features) / self._net.temperature).softmax(1).cpu()
                yield [record.name for record, _ in block], [record.label for record, _ in block], probabilities
                advance(len(block))


def load(
    model: str | os.PathLike[str], *, backbone: nn.Module | None = None, device: str | torch.device | None = None
) -> Model:
    """Open a model's current version. One made with your own module needs a fresh instance of it as `backbone`."""
    return Model(model, backbone=backbone, device=device)


def predict(
    model: str | os.PathLike[str],
    inputs: Any,
    *,
    top: int | None = None,
    skip_bad: bool = False,
    input_column: str | None = None,
    backbone: nn.Module | None = None,
    device: str | torch.device | None = None,
) -> list[Prediction]:
    """Open a model and call `Model.predict`."""
    opened = load(model, backbone=backbone, device=device)
    return opened.predict(inputs, top=top, skip_bad=skip_bad, input_column=input_column)


def evaluate(
    model: str | os.PathLike[str],
    data: Any,
    labels: Any = None,
    *,
    skip_bad: bool = False,
    input_column: str | None = None,
    label_column: str | None = None,
    backbone: nn.Module | None = None,
    device: str | torch.device | None = None,
) -> Evaluation:
    """Open a model and call `Model.evaluate`."""
    opened = load(model, backbone=backbone, device=device)
    return opened.evaluate(data, labels, skip_bad=skip_bad, input_column=input_column, label_column=label_column)
