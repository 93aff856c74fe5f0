"""The gate: should this candidate replace the current version?"""

import numpy as np

from perdure.auditing import answers, new_batch, old_classes
from perdure.auditing.distribution import chance
from perdure.auditing.evidence import FEWEST, FEWEST_TAUGHT, Evidence
from perdure.auditing.intervals import Estimate, share
from perdure.auditing.metrics import confusions
from perdure.auditing.slipping import slipping
from perdure.auditing.verdict import ClassResult, Finding, Summary, Verdict
from perdure.settings.spec import GateSpec


def judge(evidence: Evidence, gate: GateSpec) -> Verdict:
    # Each of these explains those after it: a class that was not learned resembles whichever old one luck picks, and a
    # class that is the same as an old one loses half of its examples to it.
    findings = (
        list(new_batch.no_classes(evidence))
        or list(new_batch.shuffled(evidence, gate))
        or [*new_batch.same_class(evidence, gate), *new_batch.misfiled(evidence, gate)]
        or list(new_batch.never_predicted(evidence, gate))
    )
    findings = [*new_batch.relabelled(evidence), *findings]
    findings += [*old_classes.forgotten(evidence, gate), *old_classes.crowded_out(evidence, gate)]
    findings += _drifted(evidence, gate)
    return measured(evidence, gate).model_copy(update={"findings": tuple(findings)})


def measured(evidence: Evidence, gate: GateSpec) -> Verdict:
    """The figures alone, for a version that no gate stands before."""
    judged = np.where(evidence.sizes >= FEWEST_TAUGHT, evidence.counts, 0)
    if evidence.baselines:
        rows, _, _ = evidence.paired(evidence.baselines[0])
        judged[: evidence.old] = np.bincount(evidence.labels[rows], minlength=evidence.old)
    counted = _counted(evidence)
    return Verdict(
        findings=(),
        unjudged=evidence.names(np.flatnonzero(judged < FEWEST)),
        summary=_summary(evidence),
        per_class=_per_class(evidence, counted),
        confusions=tuple(confusions(evidence.classes, evidence.labels, evidence.predictions)),
        metrics=answers.over_classes(evidence.answers[counted]) if counted.any() else None,
        chance=chance(len(evidence.classes)),
        slipping=tuple(slipping(evidence.classes, evidence.baselines, evidence.answers, gate.confidence)),
        drift=evidence.drift,
    )


def _drifted(evidence: Evidence, gate: GateSpec) -> list[Finding]:
    if gate.drift is None or evidence.drift is None or evidence.drift.relative <= gate.drift:
        return []
    found = (
        f"The backbone's weights moved by {100 * evidence.drift.relative:.3g}% of their norm, and gate.drift allows "
        f"{100 * gate.drift:.3g}%. The layers that moved furthest are {evidence.drift.furthest_in_words}."
    )
    advice = "Lower train.lr or train.epochs, or bound.reach in a recipe with +bound, or raise gate.drift."
    return [Finding(rule="drifted", classes=(), evidence=found, advice=advice)]


def _summary(evidence: Evidence) -> Summary:
    def accuracy(hits: np.ndarray) -> Estimate | None:
        return share(hits) if len(hits) else None

    right = evidence.predictions == evidence.labels
    rows, before, after = evidence.paired(evidence.baselines[0]) if evidence.baselines else np.empty((3, 0), int)
    return Summary(
        overall=accuracy(right),
        old_before=accuracy(before),
        old_among_old=accuracy(after),
        old_among_all=accuracy(right[rows]),
        new=accuracy(right[evidence.labels >= evidence.old]),
    )


def _counted(evidence: Evidence) -> np.ndarray:
    """A class that the current version answered for is measured on those examples alone, so the figures compare."""
    rows = evidence.paired(evidence.baselines[0])[0] if evidence.baselines else np.empty(0, int)
    counted = ~np.isin(evidence.labels, evidence.labels[rows])
    counted[rows] = True
    return counted


def _per_class(evidence: Evidence, counted: np.ndarray) -> dict[str, ClassResult]:
    labels, size = evidence.labels, len(evidence.classes)
    was_right = np.full(size, np.nan)
    if evidence.baselines:
        rows, before, _ = evidence.paired(evidence.baselines[0])
        was_right[labels[rows]] = np.bincount(labels[rows], before, size)[labels[rows]]
    counts = np.bincount(labels[counted], minlength=size)
    right = np.bincount(labels[counted & (evidence.predictions == labels)], minlength=size)
    return {
        evidence.classes[k]: ClassResult(
            n=int(counts[k]),
            accuracy=right[k] / counts[k],
            before=None if np.isnan(was_right[k]) else was_right[k] / counts[k],
            metrics=metrics,
        )
        for k, metrics in answers.by_class(evidence.answers[counted]).items()
    }
