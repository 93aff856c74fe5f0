"""The gate's reasons to refuse. Each needs evidence, never just an absence of it. docs/gate.md explains them."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from perdure.auditing.evidence import Evidence
from perdure.auditing.intervals import loss, quantile, separation, share
from perdure.auditing.verdict import Finding
from perdure.errors import listing
from perdure.settings.spec import GateSpec

FEWEST = 3
"""Held-out examples that a class needs for a check of its own."""
CLEARLY_APART = 0.9
"""A two-way accuracy that the interval must rule out before two classes count as one."""
MIXED = 1 / 6
"""The share of two classes' examples that must go to each other, so that a pair is not blamed for a weak backbone."""
BEYOND_LUCK = quantile(0.999)
KEEP_OLD = "Use a recipe that protects old classes, such as auto, or add examples of them to the batch."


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
            yield Finding(rule="forgotten", classes=evidence.names(worst), evidence=text, advice=KEEP_OLD)
            return
        # One ruined class among hundreds does not show in the total.
        z = quantile(gate.confidence, tests * baseline.classes)
        falls = {k: loss(before[labels == k], after[labels == k], z) for k in worst if lost[k] >= FEWEST}
        if ruined := [label for label, fall in falls.items() if fall.low > gate.tolerance]:
            text = (
                f"Forgotten {since}, among the old classes alone: {listing(evidence.names(ruined))}. "
                f"{evidence.classes[ruined[0]]!r} lost {falls[ruined[0]]} where {gate.tolerance:.1%} is allowed."
            )
            yield Finding(rule="forgotten", classes=evidence.names(ruined), evidence=text, advice=KEEP_OLD)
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
        rates.append((share(~chose_new[~is_old], z).high, new / old))
    else:
        rates.append((0.5, min(1, new / old)))
    explained = max(1 - (1 - rate) ** rivals for rate, rivals in rates)
    taken = share(chose_new[is_old], z)
    if taken.low > explained + gate.tolerance:
        losers = [label for label, _ in Counter(evidence.labels[is_old & chose_new].tolist()).most_common()]
        text = (
            f"Old classes are crowded out: {taken} of their examples now go to the new classes, and added rivals "
            f"explain at most {explained:.1%}. Worst hit: {listing(evidence.names(losers))}."
        )
        yield Finding(rule="crowded out", classes=evidence.names(losers), evidence=text, advice=KEEP_OLD)


def not_learned(evidence: Evidence, gate: GateSpec, among_all: bool) -> Iterator[Finding]:
    """The batch's held-out examples do no better than guessing, among the batch's classes or among all."""
    rivals = np.arange(len(evidence.classes)) if among_all else np.unique(evidence.batch_labels)
    for rows in evidence.taught:
        if len(rivals) < 2 or len(rows) < FEWEST:
            continue
        labels, predictions = evidence.labels[rows], rivals[evidence.scores[np.ix_(rows, rivals)].argmax(1)]
        chance = 1 / len(rivals)
        given, named = (np.bincount(x, minlength=len(evidence.classes)) / len(x) for x in (labels, predictions))
        if not among_all and np.count_nonzero(given) > 1:
            chance = max(chance, float(given @ named))  # always naming the commonest class is guessing too
        accuracy = share(predictions == labels, quantile(gate.confidence))
        if accuracy.high < (1 + chance) / 2 and share(predictions == labels, BEYOND_LUCK).low <= chance:
            names, where = evidence.names(np.unique(labels)), "all classes" if among_all else "its own classes"
            text = (
                f"The batch was not learned: among {where}, held-out examples of {listing(names)} score "
                f"{accuracy}, and guessing scores {chance:.1%}."
            )
            advice = "Check that each label belongs to its input, and that the right columns were read."
            yield Finding(rule="not learned", classes=names, evidence=text, advice=advice)
            return


def same_class(evidence: Evidence, gate: GateSpec) -> Iterator[Finding]:
    """A new class and an old one are mistaken for each other, and their scores do not tell them apart."""
    labels, predictions, counts, old = evidence.labels, evidence.predictions, evidence.counts, evidence.old
    across = (labels < old) != (predictions < old)
    pairs = Counter(map(tuple, np.sort(np.stack([labels, predictions], axis=1)[across]).tolist()))
    named = set()
    for (known, added), mistakes in pairs.most_common():
        judged = min(counts[known], counts[added]) >= FEWEST
        if not judged or added in named or mistakes < MIXED * (counts[known] + counts[added]):
            continue
        margins = evidence.scores[:, known].astype(np.float64) - evidence.scores[:, added]
        apart = separation(margins[labels == known], margins[labels == added], quantile(gate.confidence))
        if apart.value < gate.separation and apart.high < max(CLEARLY_APART, gate.separation):
            named.add(added)
            new_name, old_name = names = evidence.names([added, known])
            text = (
                f"The new class {new_name!r} cannot be told from the old class {old_name!r}: between the two alone, "
                f"accuracy is {apart}, and guessing scores 50%."
            )
            advice = f"If they are one class, label it {old_name!r}. If not, add examples that show the difference."
            yield Finding(rule="same class", classes=names, evidence=text, advice=advice)


def relabelled(evidence: Evidence, gate: GateSpec) -> Iterator[Finding]:
    """At least half of a class's examples are the very inputs that the model learned under other names."""
    moved = evidence.batch_former >= 0
    sizes = np.bincount(evidence.batch_labels)
    counts = np.bincount(evidence.batch_labels[moved], minlength=len(sizes))
    if len(classes := np.flatnonzero((2 * counts >= sizes) & (counts > 0))):
        first = classes[np.argmax(counts[classes])]
        former = Counter(evidence.batch_former[moved & (evidence.batch_labels == first)].tolist())
        earlier = evidence.names([label for label, _ in former.most_common()])
        text = (
            f"The model has already learned these inputs under other names: {counts[first]} of the {sizes[first]} "
            f"examples of {evidence.classes[first]!r} came as {listing(earlier)}."
        )
        if others := classes[classes != first].tolist():
            text += f" The same goes for {listing(evidence.names(others))}."
        advice = "Use the earlier names, or roll back the update that had them wrong."
        yield Finding(rule="relabelled", classes=evidence.names(classes), evidence=text, advice=advice)
