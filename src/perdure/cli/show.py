"""Results as lines for a person to read."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from perdure.api.results import Choice, Evaluation, Learned, Log, Mistake, Prediction, Predictions
from perdure.auditing.verdict import METRIC_NAMES, Slip, Verdict
from perdure.cli.text import plain, table
from perdure.errors import counted, listing, numbers

if TYPE_CHECKING:
    from perdure.store.pruning import Pruned

MOST_ROWS, MOST_CHARACTERS = 12, 80


def learned(result: Learned) -> Iterator[str]:
    if result.verdict is None:
        yield f"Version {result.version} has already learned this batch. Nothing was changed."
        return
    added = counted(len(result.new_classes), "new class", "new classes")
    if result.dry_run:
        yield f"Dry run: this batch, with {added}, would be {'accepted' if result.accepted else 'refused'}."
    elif result.accepted:
        yield f"{'Forced' if result.forced else 'Accepted'}: version {result.version}, with {added}."
    else:
        yield f"Refused: {f'version {result.version} is still current' if result.version else 'no model was made'}."
    for finding in result.verdict.findings:
        yield from ("", finding.evidence, finding.advice)
    if not result.accepted:
        yield from ("", "To accept it anyway, add --force.")
    yield from _held_out(result.verdict)
    if (drift := result.verdict.drift) and drift.distance:
        yield from ("", f"Drift: {', '.join(drift.phrases())}.")
    yield from _slipping(result.verdict.slipping)
    if result.verdict.metrics:
        yield from _metrics(result.verdict.metrics, result.verdict.chance)
    if result.unjudged:
        yield from ("", f"Unjudged, with too few held-out examples: {listing(result.unjudged)}.")
    if result.accepted and result.verdict.summary.overall is None:
        yield "Nothing could be held out, so confidences are not calibrated yet."
    yield from (f"\nChose {choice}." for choice in result.choices)


def _held_out(verdict: Verdict) -> Iterator[str]:
    summary = verdict.summary
    figures = {
        "  old classes, before": summary.old_before,
        "  old classes, among themselves": summary.old_among_old,
        "  old classes, among all": summary.old_among_all,
        "  new classes": summary.new,
    }
    if rows := [(name, figure) for name, figure in figures.items() if figure]:
        yield from ("", "Accuracy on held-out examples:", *table(rows))
    fell = verdict.fell
    if compared := sum(each.before is not None for each in verdict.per_class.values()):
        yield from ("", f"{len(fell)} of {counted(compared, 'old class', 'old classes')} fell{':' if fell else '.'}")
    yield from table((f"  {name}", f"{x.before:.0%} to {x.accuracy:.0%}", f"n={x.n}") for name, x in fell[:MOST_ROWS])
    if len(fell) > MOST_ROWS:
        yield f"  and {len(fell) - MOST_ROWS} more, which --json and the report show"


def _slipping(slips: Sequence[Slip]) -> Iterator[str]:
    if not slips:
        return
    yield from ("", f"{counted(len(slips), 'class is', 'classes are')} slipping, though accuracy holds:")
    yield from table(
        (
            f"  {slip.name}",
            f"{slip.measure} {slip.before:.2f} to {slip.after:.2f} since version {slip.since}",
            f"accuracy {slip.accuracy_before:.0%} to {slip.accuracy:.0%}",
            f"n={slip.n}",
            "" if slip.rival is None else f"losing to {slip.rival}",
        )
        for slip in slips[:MOST_ROWS]
    )
    if len(slips) > MOST_ROWS:
        yield f"  and {len(slips) - MOST_ROWS} more, which --json shows"


def _metrics(means: dict[str, float], chance: dict[str, float]) -> Iterator[str]:
    rows = {"  mean over classes": means, "  chance": chance}
    figures = ((title, *(f"{row[name]:.3f}" for name in METRIC_NAMES)) for title, row in rows.items())
    yield from ("", *table([("Standing (1 is best)", *METRIC_NAMES.values()), *figures]))


def pruned(result: Pruned) -> Iterator[str]:
    def versions(some: list[int]) -> str:
        return f"version{'s' * (len(some) > 1)} {numbers(some)}"

    gone = versions(result.removed) if result.removed else "no version"
    yield f"Pruned {gone} and kept {versions(result.kept)}, which freed {result.freed_bytes / 1e6:,.1f} MB."
    if result.holding_dropped:
        yield f"A dropped class is still stored in {versions(result.holding_dropped)}. To delete it, leave out --keep."


def prediction(result: Prediction) -> str:
    choices = result.top or [Choice(result.label, result.confidence)]
    line = "\t".join([plain(result.input), *(f"{plain(label)}\t{confidence:.3f}" for label, confidence in choices)])
    return f"{line}\tunknown" if result.unknown else line


def unknown_share(results: Predictions) -> str:
    if results.expected_share is None:
        return "No input is marked unknown, since this version has too few examples to set a threshold."
    count = f"{sum(each.unknown for each in results):,} of {counted(len(results), 'input')}"
    expected = f"Known classes alone give about {100 * results.expected_share:g}%."
    line = f"Unknown: {count} ({results.unknown_share:.1%}). {expected}"
    if not results.alarming:
        return line
    return f"{line}\nThat is far more than expected. A new class may have arrived, or the inputs have changed."


def evaluation(result: Evaluation) -> Iterator[str]:
    worst_first = sorted(result.per_class.items(), key=lambda item: item[1].accuracy)
    rows = (
        (name, f"{x.accuracy:.1%}", x.n, f"{x.metrics['ctl']:.2f}", f"{x.metrics['log_tlr']:.2f}")
        for name, x in worst_first
    )
    yield from table([("class", "accuracy", "n", "CTL", "Log-TLR"), *rows])
    yield from _metrics(result.metrics, result.chance)
    yield from _slipping(result.slipping)
    yield from _mistakes(result.mistakes)
    yield ""
    if result.compared_with and not result.slipping:
        yield f"No class was found to be slipping since version {result.compared_with}."
    if result.unknown_classes:
        yield f"Not in the model, so not counted: {listing(result.unknown_classes, 50)}."
    caught = "" if result.unknown_caught is None else f", and {result.unknown_caught:.1%} of the others"
    yield f"Marked unknown: {result.false_alarms:.1%} of the examples of known classes{caught}."
    if result.unmeasured_classes:
        yield f"Not in the data, so unmeasured: {listing(result.unmeasured_classes)}."
    yield f"Version {result.version}: accuracy {result.interval}; mean over classes {result.balanced_accuracy:.1%}."


def _mistakes(mistakes: Sequence[Mistake]) -> Iterator[str]:
    if not mistakes:
        return
    yield from ("", f"Wrong on {counted(len(mistakes), 'input')}, the most confident first:")
    for each in sorted(mistakes, key=lambda each: -each.confidence)[:MOST_ROWS]:
        # A path is of use only whole, and a text has its row.
        long = len(each.input) > MOST_CHARACTERS and each.input not in each.place
        shown = f"{each.input[:MOST_CHARACTERS]}..." if long else each.input
        yield plain(f"  {each.label} taken for {each.predicted} ({each.confidence:.0%}): {shown}")
    if len(mistakes) > MOST_ROWS:
        yield f"  and {len(mistakes) - MOST_ROWS:,} more, which --csv and --json list"


def log(result: Log) -> Iterator[str]:
    versions = {version.version: version for version in result.versions}
    rows: list[tuple[object, ...]] = [("", "version", "time", "what happened")]
    for event in result.events:
        time = f"{event.time.astimezone():%Y-%m-%d %H:%M}"
        if event.action == "rolled back":
            rows.append(("", "", time, f"rolled back from version {event.before} to {event.version}"))
        elif event.action == "refused":
            rows.append(("", "", time, f"refused: {event.reasons[0]}"))
        else:
            version = versions[event.version]
            story = f"{event.action}: {counted(len(version.classes), 'class', 'classes')}"
            story += f" ({len(version.new_classes)} new), {counted(version.examples, 'new example')}"
            story += f", on version {version.parent}" if version.parent not in (None, version.version - 1) else ""
            story += "" if version.held_out_accuracy is None else f", {version.held_out_accuracy:.1%} held out"
            story = ", ".join(f"renamed {old!r} to {new!r}" for old, new in version.renamed.items()) or story
            story = ", ".join(f"merged {name!r} into {into!r}" for name, into in version.merged.items()) or story
            story = f"dropped {listing(version.dropped)}" if version.dropped else story
            story += " (pruned)" if version.pruned else ""
            rows.append(("*" if version.version == result.current else "", version.version, time, story))
            if version.drift and version.drift.distance:
                rows.append(("", "", "", f"  {', '.join(version.drift.phrases())}"))
                rows.append(("", "", "", f"  furthest: {version.drift.furthest_in_words}"))
    yield from table(rows)
    yield f"\nVersion {result.current} is current."
