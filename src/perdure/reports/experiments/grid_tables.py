"""The tables on the variants that share one protocol."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev

from perdure.auditing.distribution import METRICS
from perdure.auditing.runs import Audit
from perdure.auditing.study import COMPARED, FIGURES, Average, Comparison, Difference, Study, Variant
from perdure.reports.experiments import drift, experts, series
from perdure.reports.experiments.tables import (
    COST_UNITS,
    DIVISOR,
    MEASURE_NAMES,
    SPACE_NAMES,
    Cell,
    Number,
    Table,
    percent,
    table,
    words,
)

MAIN = FIGURES[:6]
SPLIT = ("final_accuracy", "learning_accuracy", "retention")
AVERAGED = "Mean and sample standard deviation over the runs."


@dataclass(frozen=True)
class Protocol:
    name: str
    variants: list[Variant]
    runs: dict[str, list[Audit]]
    """By the variant's name."""
    comparisons: list[Comparison]

    def single_runs(self) -> list[str]:
        return [name for name, runs in self.runs.items() if len(runs) == 1]

    def unpaired(self) -> list[str]:
        """The variants that share no seed and class order with the baseline."""
        compared = {comparison.variant for comparison in self.comparisons}
        return [variant.name for variant in self.variants[1:] if variant.name not in compared]


def protocols(study: Study) -> list[Protocol]:
    found = []
    for name in dict.fromkeys(variant.protocol for variant in study.variants):
        variants = [variant for variant in study.variants if variant.protocol == name]
        runs = {variant.name: [study.runs[position] for position in variant.runs] for variant in variants}
        found.append(Protocol(name, variants, runs, [each for each in study.comparisons if each.protocol == name]))
    return found


def grid_tables(protocol: Protocol) -> dict[str, Table]:
    found = {
        "variants": _averages("Variants, in percent", protocol, MAIN, f"{AVERAGED} {DIVISOR}"),
        "comparisons": _comparisons(protocol),
        "pairs": _pairs(protocol),
        "experts": experts.by_variant(protocol.runs),
        "budgets": experts.by_budget(protocol.runs),
        "spaces": _label_spaces(protocol),
        "further": _averages("Further figures, in percent", protocol, FIGURES[len(MAIN) :], AVERAGED),
        "drift": drift.by_variant(protocol.runs),
        "cost": _cost(protocol),
        "collapse": _collapse(protocol),
    }
    for place, (name, runs) in enumerate(protocol.runs.items(), 1):
        for key, each in (("experts", experts.by_task(runs)), ("expert-layers", experts.by_layer(runs))):
            found[f"{key}-{place}"] = each and replace(each, title=f"{each.title}: {name}")
    return {name: each for name, each in found.items() if each}


def _averages(title: str, protocol: Protocol, names: Sequence[str], note: str) -> Table | None:
    rows: list[list[Cell]] = [
        [variant.name, Number(len(variant.runs), 0), *(_average(variant.figures.get(name), 100) for name in names)]
        for variant in protocol.variants
    ]
    return table(title, ["Variant", "Runs", *map(words, names)], rows, note)


def _cost(protocol: Protocol) -> Table | None:
    rows: list[list[Cell]] = [
        [variant.name, *(_average(variant.figures.get(name), scale, 2) for name, (_, scale) in COST_UNITS.items())]
        for variant in protocol.variants
    ]
    return table("Cost", ["Variant", *(title for title, _ in COST_UNITS.values())], rows, AVERAGED)


def _label_spaces(protocol: Protocol) -> Table | None:
    rows = []
    for name, runs in protocol.runs.items():
        row: list[Cell] = [name]
        for space in SPACE_NAMES:
            finals = [100 * found.final_accuracy for run in runs if (found := (run.label_spaces or {}).get(space))]
            deviation = stdev(finals) if len(finals) > 1 else None
            row.append(Number(fmean(finals), deviation=deviation) if len(finals) == len(runs) else None)
        rows.append(row)
    title = "Final accuracy with and without the task id, in percent"
    return table(title, ["Variant", *SPACE_NAMES.values()], rows, AVERAGED)


def _comparisons(protocol: Protocol) -> Table | None:
    rows: list[list[Cell]] = [
        [each.variant, Number(len(each.pairs), 0), *(_difference(each.differences[name]) for name in COMPARED)]
        for each in protocol.comparisons
    ]
    note = (
        "A pair shares its seed and class order. Brackets are Student's 95% intervals over the pairs, not corrected "
        "for the number of comparisons. One that spans zero is inconclusive. The difference in final accuracy is that "
        "in learning accuracy plus that in retention."
    )
    title = f"Paired differences from {protocol.variants[0].name}, in points"
    return table(title, ["Variant", "Pairs", *map(words, COMPARED)], rows, note)


def _pairs(protocol: Protocol) -> Table | None:
    rows: list[list[Cell]] = [
        [
            each.variant,
            Number(pair.seed, 0),
            Number(pair.order, 0),
            *(percent(pair.differences[name], signed=True) for name in SPLIT),
        ]
        for each in protocol.comparisons
        for pair in each.pairs
    ]
    title = f"Differences from {protocol.variants[0].name} by seed and class order, in points"
    return table(title, ["Variant", "Seed", "Order", *map(words, SPLIT)], rows)


def _collapse(protocol: Protocol) -> Table | None:
    found = {name: each for name, runs in protocol.runs.items() if (each := series.collapse(runs))}
    if not any(len(collapse.values) for collapse in found.values()):
        return None
    rows: list[list[Cell]] = []
    for name, collapse in found.items():
        cells: list[Cell] = [None] * len(METRICS)
        if len(collapse.values):
            cells = [Number(median, 2, low=low, high=high) for _, low, median, high, _ in collapse.quartiles()]
        rows.append([name, percent(len(collapse.values) / collapse.out_of), *cells])
    chance = next(iter(found.values())).chance
    rows.append(["(chance)", None, *(Number(chance[name], 2) for name in METRICS)])
    columns = ["Variant", "Share of the classes, %", *(MEASURE_NAMES[name] for name in METRICS)]
    note = "Median and quartiles over those classes, pooled over the runs."
    return table("The classes that end at 0% accuracy", columns, rows, note)


def _average(average: Average | None, scale: float, digits: int = 1) -> Number | None:
    if average is None:
        return None
    return Number(average.mean * scale, digits, deviation=average.deviation and average.deviation * scale)


def _difference(found: Difference) -> Number:
    low, high = (end and 100 * end for end in (found.low, found.high))
    return Number(100 * found.mean, signed=True, low=low, high=high, verdict=found.verdict)
