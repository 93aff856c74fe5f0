"""predict and evaluate: use a model's current version."""

import os
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from perdure import progress
from perdure.api.arguments import as_count, as_model, check_data, check_flags, check_names
from perdure.api.evaluation import evaluation, mistakes
from perdure.api.former_names import note_former_names
from perdure.api.results import Choice, Evaluation, Prediction, Predictions
from perdure.auditing import answers
from perdure.auditing.evidence import Baseline
from perdure.core.net import Encoder, Head, Net
from perdure.data.cuts import Cuts
from perdure.data.intake import expand, reduced
from perdure.data.labels import check_case
from perdure.data.read import read_inputs, read_labelled
from perdure.data.source import Record, Source
from perdure.engine import devices
from perdure.engine.learner import Learner
from perdure.engine.unknown.detector import Detector
from perdure.errors import PerdureError, listing
from perdure.methods import registry
from perdure.nets.prefix import Trunk, last_block
from perdure.settings.spec import UnknownSpec
from perdure.store import ancestry
from perdure.store.records import Version
from perdure.store.store import Store

SCORED_AT_ONCE = 64
"""The least, for a backbone that encodes fewer at a time."""


class _Parent(NamedTuple):
    number: int
    net: Net
    encode: Encoder | None
    """None if its backbone is the current version's, whose features then serve both."""
    trunk: Encoder | None = None
    """The blocks that it shares with the current version, where only the last differs."""


class Model:
    """The version that was current when it was opened, or the one named. Open it once to predict many times."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        version: int | None = None,
        backbone: nn.Module | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        def opened(store: Store) -> tuple[Store, Version, Learner]:
            record = store.whole(None if version is None else as_count(version, "version"))
            where = devices.pick(device)
            return store, record, Learner.open(store, record, registry.resolve(record.recipe), backbone, where)

        store, record, learner = Store(as_model(path)).steadily(opened)
        learner.check_servable()
        self._net, self._recipe = learner.net, learner.method.recipe
        self._detector = Detector.of(self._net)
        self._encode = self._net.encoder()
        self._store, self._version, self._module = store, record, backbone
        self.version = record.number
        self.classes = list(record.classes)
        self.kind = self._net.backbone.intake.kind

    def predict(
        self,
        inputs: Any,
        *,
        top: int | None = None,
        task: int | None = None,
        false_alarms: float | None = None,
        skip_bad: bool = False,
        input_column: str | None = None,
    ) -> Predictions:
        """One prediction for each input, in order. For a model of texts, a `str` is a text and a `Path` is a table.

        With `task`, only the classes of that batch compete. The first is 1. `false_alarms` is the share of known
        inputs that may be marked unknown, in place of the model's own setting.
        """
        rivals = self._classes_of(task)
        recipe = self._recipe if false_alarms is None else self._recipe.changed({"unknown.false_alarms": false_alarms})
        rate = recipe[UnknownSpec].false_alarms
        top = None if top is None else as_count(top, "top")
        check_flags(skip_bad=skip_bad)
        check_names(input_column=input_column)
        if self.kind != "text":
            check_data(inputs, "The input")
        source = read_inputs(inputs, kind=self.kind, input_column=input_column)
        predictions, cuts = [], Cuts(source, self._net.backbone)
        for records, chunks in self._blocks(cuts.source, skip_bad):
            features = _encoded(self._encode, chunks)
            logits = _logits(self._net, features)
            confidences, ranked = logits.cpu()[:, rivals].softmax(1).topk(min(top or 1, len(rivals)))
            columns = (confidences.tolist(), rivals[ranked].tolist(), self._novelty(features, logits, rate).tolist())
            for record, values, places, novelty in zip(records, *columns, strict=True):
                choices = [Choice(self.classes[place], value) for place, value in zip(places, values, strict=True)]
                predictions.append(Prediction(record.name, *choices[0], novelty > 1, novelty, choices if top else None))
        return Predictions(predictions, rate if self._detector else None, cuts.count)

    def evaluate(
        self,
        data: Any,
        labels: Any = None,
        *,
        skip_bad: bool = False,
        input_column: str | None = None,
        label_column: str | None = None,
    ) -> Evaluation:
        """Measure labelled data, and compare with the parent version on it. Classes are matched by name."""
        check_data(data, "DATA")
        check_flags(skip_bad=skip_bad)
        check_names(input_column=input_column, label_column=label_column)
        source = read_labelled(
            data, labels, split="test", kind=self.kind, input_column=input_column, label_column=label_column
        )
        check_case(source.classes, self.classes)
        positions = {name: position for position, name in enumerate(self.classes)}
        unknown = [name for name in source.classes if name not in positions]
        note_former_names(self._store, self._version, unknown, "Relabel those examples to have them counted.")
        now, before, novelties, wrong, parent = [], [], [], [], None
        cuts = Cuts(source, self._net.backbone)
        if len(unknown) < len(source.classes):
            parent = self._parent()
            for records, chunks in self._blocks(cuts.source, skip_bad):
                truths = np.array([positions.get(str(record.label), -1) for record in records])
                chunks = list(map(parent.trunk, chunks)) if parent and parent.trunk else chunks
                features = _encoded(self._encode, chunks)
                logits = _logits(self._net, features)
                now.append(_answers(logits, truths))
                wrong += mistakes(self.classes, records, now[-1])
                novelties.append(self._novelty(features, logits, self._recipe[UnknownSpec].false_alarms))
                if parent:
                    features = _encoded(parent.encode, chunks) if parent.encode else features
                    before.append(_answers(_logits(parent.net, features), truths)[truths >= 0])
        if not any((block["label"] >= 0).any() for block in now):
            raise PerdureError(
                f"The data has no example of a class that the model knows. It has {listing(source.classes, 4)}, "
                f"and the model has {listing(self.classes, 4)}. Check the data and its label column."
            )
        baseline = Baseline(parent.number, len(parent.net.classes), np.concatenate(before)) if parent else None
        marked = np.concatenate(novelties) > 1
        return evaluation(self.version, self.classes, np.concatenate(now), marked, baseline, unknown, wrong, cuts.count)

    def _novelty(self, features: Tensor, logits: Tensor, rate: float) -> np.ndarray:
        return self._detector.novelty(features, logits, rate).cpu().numpy() if self._detector else np.zeros(len(logits))

    def _classes_of(self, task: int | None) -> Tensor:
        if task is None:
            return torch.arange(len(self.classes))
        if as_count(task, "task") > len(self._tasks):
            raise PerdureError(f"There is no task {task}. The model has learned tasks 1 to {len(self._tasks)}.")
        if not self._tasks[task - 1]:
            raise PerdureError(f"Every class of task {task} has been dropped.")
        return torch.tensor(self._tasks[task - 1])

    @cached_property
    def _tasks(self) -> list[tuple[int, ...]]:
        return self._store.steadily(lambda store: ancestry.tasks(store, self._version))

    def _parent(self) -> _Parent | None:
        if self._version.parent in (None, *self._store.index.pruned) or self._version.places:
            return None
        try:
            version = self._store.version(self._version.parent)
            recipe = registry.resolve(version.recipe)
            learner = Learner.open(self._store, version, recipe, self._module, self._net.device)
        except PerdureError as error:
            progress.note(f"Version {self._version.parent} cannot be read, so no class is compared with it. {error}")
            return None
        net, ours, theirs = learner.net, self._version.files, version.files
        if theirs.backbone != ours.backbone or type(net.head).read is not Head.read:
            return _Parent(version.number, net, net.encoder())
        if theirs.top != ours.top:
            start = last_block(net, learner.method.moving(net))
            return _Parent(version.number, net, net.encoder(), None if start is None else Trunk(net, start))
        net.backbone = self._net.backbone
        return _Parent(version.number, net, None)

    def _blocks(self, source: Source, skip_bad: bool) -> Iterator[tuple[list[Record], list[Tensor]]]:
        """Usable records a block at a time, with their inputs in chunks that the backbone takes."""
        for note in source.notes:
            progress.note(note)
        backbone = self._net.backbone
        usable = reduced(source, backbone.intake, skip_bad)
        with progress.bar("Predicting", source.count) as advance:
            while block := list(islice(usable, max(backbone.chunk, SCORED_AT_ONCE))):
                items = [expand(item, backbone.intake) for _, item in block]
                starts = range(0, len(items), backbone.chunk)
                yield [record for record, _ in block], [backbone.collate(items[i : i + backbone.chunk]) for i in starts]
                advance(len(block))


def _encoded(encode: Encoder, chunks: list[Tensor]) -> Tensor:
    return torch.cat([encode(chunk) for chunk in chunks])


@torch.no_grad()
def _logits(net: Net, features: Tensor) -> Tensor:
    return net.head(features) / net.temperature


def _answers(logits: Tensor, labels: np.ndarray) -> np.ndarray:
    """One record for each example, blank if the net lacks its class."""
    records, known = answers.blank(len(labels)), (labels >= 0) & (labels < logits.shape[1])
    records[known] = answers.measure(logits.cpu().numpy()[known], labels[known])
    return records


def load(
    model: str | os.PathLike[str],
    *,
    version: int | None = None,
    backbone: nn.Module | None = None,
    device: str | torch.device | None = None,
) -> Model:
    """Open the current version, or another. One made with your own module needs a fresh instance as `backbone`."""
    return Model(model, version=version, backbone=backbone, device=device)


def predict(
    model: str | os.PathLike[str],
    inputs: Any,
    *,
    top: int | None = None,
    task: int | None = None,
    false_alarms: float | None = None,
    skip_bad: bool = False,
    input_column: str | None = None,
    backbone: nn.Module | None = None,
    device: str | torch.device | None = None,
) -> Predictions:
    """Open a model and call `Model.predict`."""
    opened = load(model, backbone=backbone, device=device)
    return opened.predict(
        inputs, top=top, task=task, false_alarms=false_alarms, skip_bad=skip_bad, input_column=input_column
    )


def evaluate(
    model: str | os.PathLike[str],
    data: Any,
    labels: Any = None,
    *,
    version: int | None = None,
    skip_bad: bool = False,
    input_column: str | None = None,
    label_column: str | None = None,
    backbone: nn.Module | None = None,
    device: str | torch.device | None = None,
) -> Evaluation:
    """Open a model and call `Model.evaluate`."""
    opened = load(model, version=version, backbone=backbone, device=device)
    return opened.evaluate(data, labels, skip_bad=skip_bad, input_column=input_column, label_column=label_column)
