"""The gate's rules about harm to the old classes. docs/gate.md explains them."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from perdure.auditing.evidence import FEWEST, Evidence
from perdure.auditing.intervals import loss, quantile, share
from perdure.auditing.verdict import Finding
from perdure.errors import listing
from perdure.settings.spec import GateSpec

UNSEEN_FLOW = 0.2
"""The share of a new class that may be going to old ones unnoticed, for want of held-out examples."""


def forgotten(evidence: Evidence, gate: GateSpec) -> Iterator[Finding]:
    """Old classes, judged among themselves, lost more than the tolerance since this version or any earlier one."""
    for baseline in evidence.baselines:
        rows, before, after = evidence.paired(baseline)
        if not len(rows):
            continue
        labels, since = evidence.labels[rows], f"since version {baseline.version}"
        lost = np.bincount(labels, before.astype(int) - after)
        worst = [label for label in np.argsort(-lost, kind="stable") if lost[label] > 0]
        # The current version is tested at full strength. The others share one more test's chance of a false alarm.
        tests = 1 if baseline is evidence.baselines[0] else len(evidence.baselines) - 1
        fall = loss(before, after, quantile(gate.confidence, tests))
        if fall.low > gate.tolerance:
            text = (
                f"Old classes were forgotten: among themselves their accuracy fell from {before.mean():.1%} to "
                f"{after.mean():.1%} {since}, a loss of {fall} where {gate.tolerance:.1%} is allowed. "
                f"Worst hit: {listing(evidence.names(worst))}."
            )
            yield Finding(rule="forgotten", classes=evidence.names(worst), evidence=text, advice=_advice(evidence))
            return
        # One ruined class among hundreds does not show in the total.
        z = quantile(gate.confidence, tests * baseline.classes)
        falls = {k: loss(before[labels == k], after[labels == k], z) for k in worst if lost[k] >= FEWEST}
        if ruined := [label for label, fall in falls.items() if fall.low > gate.tolerance]:
            text = (
                f"Forgotten {since}, among the old classes alone: {listing(evidence.names(ruined))}. "
                f"{evidence.classes[ruined[0]]!r} lost {falls[ruined[0]]} where {gate.tolerance:.1%} is allowed."
            )
            yield Finding(rule="forgotten", classes=evidence.names(ruined), evidence=text, advice=_advice(evidence))
            return


def crowded_out(evidence: Evidence, gate: GateSpec) -> Iterator[Finding]:
    """Old examples go to the new classes far more often than that many added rivals explain."""
    old, new = evidence.old, len(evidence.classes) - evidence.old
    is_old, chose_new = evidence.labels < old, evidence.predictions >= old
    if not new or not is_old.any():
        return
    z = quantile(gate.confidence)
    # A fair rival takes about as many examples as it gives back, and as classes on either side take from each other.
    _, was_right, _ = evidence.paired(evidence.baselines[0])
    wrong = evidence.predictions != evidence.labels
    flows = [(~was_right, old - 1), (~chose_new[~is_old], old), ((wrong & chose_new)[~is_old], new - 1)]
    rates = [(float(errors.mean()), 2 * new / rivals) for errors, rivals in flows if len(errors) and rivals]
    if (~is_old).any():
        returned = share(~chose_new[~is_old], z)
        rates.append((min(returned.high, returned.value + UNSEEN_FLOW), new / old))
    else:
        rates.append((UNSEEN_FLOW, new / old))
    explained = max(1 - (1 - rate) ** rivals for rate, rivals in rates)
    taken = share(chose_new[is_old], z)
    if taken.low > explained + gate.tolerance:
        losers = [label for label, _ in Counter(evidence.labels[is_old & chose_new].tolist()).most_common()]
        text = (
            f"Old classes are crowded out: {taken} of their examples now go to the new classes, and added rivals "
            f"explain at most {explained:.1%}. Worst hit: {listing(evidence.names(losers))}."
        )
        yield Finding(rule="crowded out", classes=evidence.names(losers), evidence=text, advice=_advice(evidence))


def _advice(evidence: Evidence) -> str:
    if evidence.frozen:
        return "Check whether the batch holds examples of those classes under other labels, and mend or remove them."
    return "Add examples of the old classes to the batch, or use a recipe that protects them, such as auto."
