"""The result of `evaluate`, from one record an example."""

from collections.abc import Sequence

import numpy as np

from perdure.api.results import ClassAccuracy, Evaluation, Mistake
from perdure.auditing import answers, metrics
from perdure.auditing.distribution import chance
from perdure.auditing.evidence import Baseline
from perdure.auditing.intervals import share
from perdure.auditing.slipping import slipping
from perdure.data.source import Record


def mistakes(classes: Sequence[str], examples: Sequence[Record], records: np.ndarray) -> list[Mistake]:
    """The record of an unknown class's example is blank, and so no mistake."""
    return [
        Mistake(
            input=examples[row].name,
            place=examples[row].place,
            label=classes[records["label"][row]],
            predicted=classes[records["prediction"][row]],
            confidence=float(records["rival_confidence"][row]),
        )
        for row in np.flatnonzero(records["label"] != records["prediction"]).tolist()
    ]


def evaluation(
    version: int,
    classes: Sequence[str],
    records: np.ndarray,
    marked: np.ndarray,
    parent: Baseline | None,
    unknown: list[str],
    wrong: list[Mistake],
    cut_texts: int,
) -> Evaluation:
    """`records` are blank for the examples of unknown classes. `marked` is true for those that the model marks so."""
    known = records["label"] >= 0
    records, strangers = records[known], marked[~known]
    truths, predictions = records["label"], records["prediction"]
    right = truths == predictions
    counts, hits = (np.bincount(truths, weights, len(classes)) for weights in (None, right))
    measured = np.flatnonzero(counts)
    return Evaluation(
        version=version,
        accuracy=right.mean(),
        interval=share(right),
        balanced_accuracy=(hits[measured] / counts[measured]).mean(),
        calibration_error=metrics.calibration_error(np.maximum(records["ctl"], records["rival_confidence"]), right),
        per_class={
            classes[k]: ClassAccuracy(accuracy=hits[k] / counts[k], n=int(counts[k]), metrics=six)
            for k, six in answers.by_class(records).items()
        },
        unknown_classes=unknown,
        false_alarms=marked[known].mean(),
        unknown_caught=strangers.mean() if len(strangers) else None,
        unmeasured_classes=[name for name, count in zip(classes, counts, strict=True) if not count],
        confusions=metrics.confusions(classes, truths, predictions),
        metrics=answers.over_classes(records),
        chance=chance(len(classes)),
        compared_with=parent.version if parent else None,
        slipping=slipping(classes, [parent] if parent else [], records),
        mistakes=wrong,
        cut_texts=cut_texts,
    )
