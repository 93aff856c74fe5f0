"""The gate's rules about the batch's own labels. docs/gate.md explains them."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from perdure.auditing.evidence import FEWEST, FEWEST_TAUGHT, Evidence
from perdure.auditing.intervals import Estimate, quantile, separation, share
from perdure.auditing.verdict import Finding
from perdure.errors import listing
from perdure.settings.spec import GateSpec

CLEARLY_APART = 0.9
"""A two-way accuracy that the interval must rule out before two classes count as one."""
MIXED = 1 / 6
"""The share of two classes' examples that must go to each other, so that a pair is not blamed for a weak backbone."""
BEYOND_LUCK = quantile(0.999)
MANY_CLASSES = 20


def shuffled(evidence: Evidence, gate: GateSpec) -> Iterator[Finding]:
    """Among their own classes, held-out examples of the batch do no better than with their labels shuffled."""
    for source in (evidence.fresh, evidence.given):
        labels = evidence.labels[source]
        # Good examples of old classes must not hide bad new ones, nor the other way round.
        for classes in (np.flatnonzero(evidence.sizes * part) for part in _groups(evidence)):
            rows = source[np.isin(labels, classes)]
            if len(classes) < 2 or len(rows) < FEWEST_TAUGHT:
                continue
            scores, columns = evidence.scores[np.ix_(rows, classes)], np.searchsorted(classes, evidence.labels[rows])
            given, named = (np.bincount(x, minlength=len(classes)) / len(rows) for x in (columns, scores.argmax(1)))
            if np.count_nonzero(given) < 2 or _ranks_beat_luck(scores, columns, given):
                continue
            # Always naming the commonest class is guessing too.
            chance = max(1 / len(classes), float(given @ named))
            if finding := _not_learned(evidence, gate, rows, scores.argmax(1) == columns, chance, "each other"):
                yield finding
                return


def _groups(evidence: Evidence) -> list[np.ndarray]:
    is_new = np.arange(len(evidence.classes)) >= evidence.old
    return [is_new, ~is_new, np.ones_like(is_new)]


def _ranks_beat_luck(scores: np.ndarray, columns: np.ndarray, frequencies: np.ndarray) -> bool:
    """Hard examples, such as last month's mistakes, still rank their label high. Shuffled ones rank it anywhere."""
    ranks = scores.argsort(1).argsort(1).astype(float)
    expected = ranks @ frequencies
    variance = (ranks**2 @ frequencies - expected**2).sum()
    return bool((ranks[np.arange(len(ranks)), columns] - expected).sum() > BEYOND_LUCK * np.sqrt(variance))


def never_predicted(evidence: Evidence, gate: GateSpec) -> Iterator[Finding]:
    """Among all classes, the new ones that have enough examples do no better than guessing."""
    rows = np.flatnonzero((evidence.labels >= evidence.old) & (evidence.sizes[evidence.labels] >= FEWEST_TAUGHT))
    right = evidence.predictions[rows] == evidence.labels[rows]
    if len(rows) >= (FEWEST_TAUGHT if right.any() else FEWEST) and (
        finding := _not_learned(evidence, gate, rows, right, 1 / len(evidence.classes), "all classes")
    ):
        yield finding


def _not_learned(
    evidence: Evidence, gate: GateSpec, rows: np.ndarray, right: np.ndarray, chance: float, rivals: str
) -> Finding | None:
    accuracy = share(right, quantile(gate.confidence))
    if right.all() or accuracy.high >= (1 + chance) / 2 or share(right, BEYOND_LUCK).low > chance:
        return None
    names = evidence.names(np.unique(evidence.labels[rows]))
    text = (
        f"The batch was not learned: against {rivals}, held-out examples of {listing(names)} score {accuracy}, "
        f"and guessing scores {chance:.1%}."
    )
    advice = "Check that each label belongs to its input, and that the right columns were read."
    return Finding(rule="not learned", classes=names, evidence=text, advice=advice)


def same_class(evidence: Evidence, gate: GateSpec) -> Iterator[Finding]:
    """A new class and an old one are mistaken for each other, and their scores do not tell them apart."""
    labels, predictions, counts, old = evidence.labels, evidence.predictions, evidence.counts, evidence.old
    across = (labels < old) != (predictions < old)
    pairs = Counter(map(tuple, np.sort(np.stack([labels, predictions], axis=1)[across]).tolist()))
    named = set()
    for (known, added), mistakes in pairs.most_common():
        if added in named or mistakes < MIXED * (counts[known] + counts[added]):
            continue
        if apart := _inseparable(evidence, gate, known, added, np.flatnonzero(labels == added)):
            named.add(added)
            new_name, old_name = names = evidence.names([added, known])
            text = f"The new class {new_name!r} cannot be told from the old class {old_name!r}: {_two_way(apart)}"
            advice = f"If they are one class, label it {old_name!r}. If not, add examples that show the difference."
            yield Finding(rule="same class", classes=names, evidence=text, advice=advice)


def misfiled(evidence: Evidence, gate: GateSpec) -> Iterator[Finding]:
    """A returning class has taken examples from another old class, which its new examples cannot be told from."""
    if not evidence.baselines:
        return
    rows, before, after = evidence.paired(evidence.baselines[0])
    lost = rows[before & ~after]
    pairs = Counter(zip(evidence.labels[lost].tolist(), evidence.predictions[lost].tolist(), strict=True))
    for (known, taker), count in pairs.most_common():
        if taker >= evidence.old or count < max(FEWEST, MIXED * evidence.counts[known]):
            continue
        if apart := _inseparable(
            evidence, gate, known, taker, evidence.fresh[evidence.labels[evidence.fresh] == taker]
        ):
            label, other = names = evidence.names([taker, known])
            text = f"The batch's examples of {label!r} cannot be told from the class {other!r}: {_two_way(apart)}"
            advice = f"If they show {other!r}, label them so."
            yield Finding(rule="same class", classes=names, evidence=text, advice=advice)


def _inseparable(evidence: Evidence, gate: GateSpec, known: int, label: int, rows: np.ndarray) -> Estimate | None:
    """The two-way accuracy between an old class and these rows of another, if it is surely too low."""
    if min(evidence.counts[known], len(rows)) < FEWEST or evidence.sizes[label] < FEWEST_TAUGHT:
        return None
    margins = evidence.scores[:, known].astype(np.float64) - evidence.scores[:, label]
    apart = separation(margins[evidence.labels == known], margins[rows], quantile(gate.confidence))
    alike = gate.separation and apart.value < gate.separation and apart.high < max(CLEARLY_APART, gate.separation)
    return apart if alike else None


def _two_way(apart: Estimate) -> str:
    return f"between the two alone, accuracy is {apart}, and guessing scores 50%."


def no_classes(evidence: Evidence) -> Iterator[Finding]:
    """A table's labels hardly repeat, as ids and texts do not. Nothing is held out of those, so no score shows it."""
    sizes = evidence.sizes[evidence.old :]
    if evidence.tabular and len(sizes) >= MANY_CLASSES and sizes.mean() < 2:
        names = tuple(evidence.classes[evidence.old :])
        text = (
            f"The labels do not look like classes: {sizes.sum():,} rows bring {len(sizes):,} new ones, such as "
            f"{listing(names, 3)}."
        )
        yield Finding(
            rule="no classes", classes=names, evidence=text, advice="Name the right column with --label-column."
        )


def relabelled(evidence: Evidence) -> Iterator[Finding]:
    """At least half of a class's examples are the very inputs that the model learned under other names."""
    moved = evidence.batch_former >= 0
    sizes = evidence.sizes
    counts = np.bincount(evidence.batch_labels[moved], minlength=len(sizes))
    if len(classes := np.flatnonzero((2 * counts >= sizes) & (counts > 0))):
        first = int(classes[np.argmax(counts[classes])])
        former = Counter(evidence.batch_former[moved & (evidence.batch_labels == first)].tolist())
        earlier = evidence.names([label for label, _ in former.most_common()])
        text = (
            f"The model has already learned these inputs under other names: {counts[first]} of the {sizes[first]} "
            f"examples of {evidence.classes[first]!r} came as {listing(earlier)}."
        )
        if others := classes[classes != first].tolist():
            text += f" The same goes for {listing(evidence.names(others))}."
        advice = "If the earlier names were wrong, roll back that update first. If they were right, use them."
        yield Finding(rule="relabelled", classes=evidence.names(classes), evidence=text, advice=advice)
