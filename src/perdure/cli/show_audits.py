"""Audits as lines for a person to read."""

from collections.abc import Iterator
from itertools import groupby

from perdure.auditing.doubt import Doubt
from perdure.auditing.matrix import Figures
from perdure.auditing.runs import Audit
from perdure.auditing.study import COMPARED, Average, Difference, Study, Variant, describe
from perdure.cli import show_merges
from perdure.cli.text import plain, table

MOST_COLUMNS = 20
LABEL_SPACES = {"seen": "classes seen so far", "all": "all classes", "task": "task id given"}
FOOTNOTE = "Final accuracy is learning accuracy plus retention. Backward transfer and forgetting divide by tasks - 1."
SHOWN = {
    "final_accuracy": "final",
    "learning_accuracy": "learning",
    "retention": "retention",
    "forgetting": "forgetting",
    "average_incremental_accuracy": "incremental",
    "intransigence": "IM",
    "accuracy_after_one_epoch": "AOA",
    "untrained_accuracy": "zero-shot",
}


def study(result: Study) -> Iterator[str]:
    if len(result.runs) == 1:
        yield from audit(result.runs[0])
        return
    if others := [(str(run.path), run) for run in result.runs if not run.setup]:
        yield from (*_figures(others), "")
    for protocol, variants in groupby(result.variants, key=lambda variant: variant.protocol):
        yield from (f"{protocol}. Percent, as mean (standard deviation):", *_variants(list(variants)), "")
        if comparisons := [each for each in result.comparisons if each.protocol == protocol]:
            yield plain(f"Points against {comparisons[0].baseline}, paired by seed and order, with 95% intervals:")
            rows = [
                (each.variant, len(each.pairs), *(_difference(each.differences[name]) for name in COMPARED))
                for each in comparisons
            ]
            yield from (*table([("", "pairs", *(SHOWN[name] for name in COMPARED)), *rows]), "")
    yield FOOTNOTE
    yield from show_merges.of_study(result)


def _variants(variants: list[Variant]) -> list[str]:
    names = [name for name in SHOWN if any(name in variant.figures for variant in variants)]
    rows = [
        (
            variant.name,
            len(variant.runs) if len(variant.runs) > 1 else "single seed",
            *(_average(variant.figures.get(name)) for name in names),
            f"{variant.figures['seconds'].mean:.0f}",
        )
        for variant in variants
    ]
    return table([("", "runs", *(SHOWN[name] for name in names), "seconds"), *rows])


def _average(average: Average | None) -> str:
    if average is None:
        return ""
    return f"{100 * average.mean:z.1f}" + ("" if average.deviation is None else f" ({100 * average.deviation:.1f})")


def _difference(difference: Difference) -> str:
    interval = (
        ""
        if difference.low is None or difference.high is None
        else f" ({100 * difference.low:+.1f} to {100 * difference.high:+.1f})"
    )
    return f"{100 * difference.mean:+z.1f}{interval} {difference.verdict}"


def _figures(columns: list[tuple[str, Figures]] | list[tuple[str, Audit]]) -> list[str]:
    names = [name for name, field in Figures.model_fields.items() if field.annotation is float]
    rows = [(name.replace("_", " "), *(f"{getattr(each, name):z.2%}" for _, each in columns)) for name in names]
    return table([("", *(title for title, _ in columns)), ("tasks", *(len(x.matrix) for _, x in columns)), *rows])


def _doubts(doubts: list[Doubt]) -> Iterator[str]:
    if not doubts:
        return
    yield "\nSeen before? Mutual information on each task, with the AUROC for later tasks against those learned:"
    figures = [(*each.information, each.threshold, each.auroc, each.batch_auroc) for each in doubts]
    rows = [(i, *("" if value is None else f"{value:.3f}" for value in row)) for i, row in enumerate(figures, 1)]
    yield from table([("after", *range(1, len(rows) + 1), "threshold", "AUROC", "of batches"), *rows])


def audit(result: Audit) -> Iterator[str]:
    if setup := result.setup:
        yield from (
            plain(f"{setup.method} on {describe(setup)}. A single seed ({setup.seed}), order {setup.order}."),
            "",
        )
    spaces = sorted((result.label_spaces or {}).items(), key=lambda item: item[0] != (setup.space if setup else "seen"))
    yield from _figures([(LABEL_SPACES[space], figures) for space, figures in spaces] or [(str(result.path), result)])
    yield from ("", FOOTNOTE)
    more = {"Forward transfer": result.forward_transfer, "Accuracy after one epoch": result.accuracy_after_one_epoch}
    more["Zero-shot accuracy"] = result.untrained_accuracy
    yield from (f"{name}: {value:z.2%}." for name, value in more.items() if value is not None)
    if cost := result.cost:
        peak = f", held at most {cost.peak_bytes / 1e6:,.0f} MB" if cost.peak_bytes else ""
        yield f"Learning took {cost.seconds:,.1f} s{peak}, and left {cost.stored_bytes / 1e6:,.1f} MB of state."
    if len(result.matrix) <= MOST_COLUMNS:
        cells = [[f"{100 * cell:.1f}" if cell is not None else "" for cell in row] for row in result.matrix]
        yield "\nAccuracy in percent on each task:"
        yield from table([("after", *range(1, len(cells) + 1)), *((i, *row) for i, row in enumerate(cells, 1))])
        yield from _doubts([each.doubt for each in result.inside or () if each.doubt])
    yield from show_merges.of_run(result)
    if result.standings:
        yield "\nWhere the true class stands among those seen, with the chance level in brackets:"
        lines = [
            (i, each.classes, *(f"{value:.3f} ({each.chance[name]:.2f})" for name, value in each.mean.items()))
            for i, each in enumerate(result.standings, 1)
        ]
        yield from table([("after", "classes", *result.standings[0].mean), *lines])
