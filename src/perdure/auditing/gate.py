"""The gate: should this candidate replace the current version?"""

import numpy as np

from perdure.auditing import rules
from perdure.auditing.evidence import Evidence
from perdure.auditing.intervals import Estimate, share
from perdure.auditing.metrics import confusions
from perdure.auditing.verdict import ClassResult, Summary, Verdict
from perdure.settings.spec import GateSpec


def judge(evidence: Evidence, gate: GateSpec) -> Verdict:
    # Each of these three explains the next: a class that was not learned resembles whichever old one luck picks, and
    # a class that is the same as an old one loses half of its examples to it.
    findings = (
        list(rules.not_learned(evidence, gate, among_all=False))
        or list(rules.same_class(evidence, gate))
        or list(rules.not_learned(evidence, gate, among_all=True))
    )
    findings = [*rules.relabelled(evidence, gate), *findings]
    findings += [*rules.forgotten(evidence, gate), *rules.crowded_out(evidence, gate)]
    judged = evidence.counts.copy()
    if evidence.baselines:
        rows, _, _ = evidence.paired(evidence.baselines[0])
        judged[: evidence.old] = np.bincount(evidence.labels[rows], minlength=evidence.old)
    return Verdict(
        findings=tuple(findings),
        unjudged=evidence.names(np.flatnonzero(judged < rules.FEWEST)),
        summary=_summary(evidence),
        per_class=_per_class(evidence),
        confusions=tuple(confusions(evidence.classes, evidence.labels, evidence.predictions)),
    )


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


def _per_class(evidence: Evidence) -> dict[str, ClassResult]:
    """A class that the current version answered for is measured on those examples alone, so the figures compare."""
    labels, size = evidence.labels, len(evidence.classes)
    counted, was_right = np.ones(len(labels), bool), np.full(size, np.nan)
    if evidence.baselines:
        rows, before, _ = evidence.paired(evidence.baselines[0])
        counted = ~np.isin(labels, labels[rows])
        counted[rows] = True
        was_right[labels[rows]] = np.bincount(labels[rows], before, size)[labels[rows]]
    counts = np.bincount(labels[counted], minlength=size)
    right = np.bincount(labels[counted & (evidence.predictions == labels)], minlength=size)
    return {
        name: ClassResult(n=n, accuracy=hits / n, before=None if np.isnan(earlier) else earlier / n)
        for name, n, hits, earlier in zip(evidence.classes, counts.tolist(), right, was_right, strict=True)
        if n
    }
