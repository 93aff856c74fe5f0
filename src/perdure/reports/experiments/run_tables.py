"""The tables on one run."""

import json

from perdure.auditing.distribution import METRICS
from perdure.auditing.logits import Standing
from perdure.auditing.matrix import Figures
from perdure.auditing.runs import Audit
from perdure.auditing.study import FIGURES, describe
from perdure.reports.experiments import drift, experts, series
from perdure.reports.experiments.doubt import doubt_table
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

MOST_SLIPPING = 15
MOST_TASKS = 100
"""In an exported matrix. The page carries the exports, and a matrix grows with the square of its tasks."""


def run_tables(run: Audit) -> dict[str, Table]:
    found = {
        "figures": _figures(run),
        "standings": _standings(run),
        "collapse": _collapse(run),
        "slipping": _slipping(run),
        "merges": _merges(run),
        "spaces": _spaces(run),
        "doubt": doubt_table(run),
        "experts": experts.by_task([run]),
        "expert-layers": experts.by_layer([run]),
        "drift": drift.by_task(run),
        "layers": drift.by_layer(run),
        "cost": _cost(run),
        **{title: _matrix(title, figures) for title, figures in label_spaces(run).items()},
        "settings": _settings(run),
    }
    return {name: each for name, each in found.items() if each}


def label_spaces(run: Audit) -> dict[str, Figures]:
    """By their titles. A bare matrix does not say which one it is in."""
    return {SPACE_NAMES[space]: figures for space, figures in (run.label_spaces or {}).items()} or {"As given": run}


def _figures(run: Audit) -> Table | None:
    spaces = label_spaces(run)
    # The figures that an audit has only once belong to its headline's label space.
    spaces[SPACE_NAMES[run.setup.space if run.setup else "seen"] if run.label_spaces else "As given"] = run
    rows = [[words(name), *(percent(getattr(each, name, None)) for each in spaces.values())] for name in FIGURES]
    source = f"{run.setup.method} on {describe(run.setup)}; a single seed. " if run.setup else ""
    note = f"{source}Final accuracy is learning accuracy plus retention. {DIVISOR}"
    return table("Figures, in percent", ["Figure", *spaces], rows, note)


def _matrix(title: str, figures: Figures) -> Table | None:
    if (tasks := len(figures.matrix)) > MOST_TASKS:
        return None
    rows = [[Number(step, 0), *map(percent, row)] for step, row in enumerate(figures.matrix, 1)]
    columns = ["After task", *(f"On {task + 1}" for task in range(tasks))]
    return table(f"Accuracy matrix, in percent: {title.lower()}", columns, rows)


def _standings(run: Audit) -> Table | None:
    rows: list[list[Cell]] = [
        [Number(step, 0), Number(each.classes, 0), name, *(Number(value, 3) for value in series.in_order(values))]
        for step, each in enumerate(run.standings or (), 1)
        for name, values in (("mean", each.mean), ("chance", each.chance))
    ]
    columns = ["After task", "Classes", "Level", *MEASURE_NAMES.values()]
    return table("The metrics after each task", columns, rows, "Means over the classes, on the whole test set.")


def _merges(run: Audit) -> Table | None:
    merges = [(task, each.merge) for task, each in enumerate(run.inside or (), 1) if each.merge]
    rows: list[list[Cell]] = [[Number(task, 0), merge.rule, Number(merge.coefficient, 4)] for task, merge in merges]
    note = "Where each weight has its own share, this is the nearest point on the line."
    return table("Merges", ["Task", "Rule", "Coefficient"], rows, note)


def _spaces(run: Audit) -> Table | None:
    spaces = run.inside[-1].spaces if run.inside else []
    rows: list[list[Cell]] = [[x.layer, Number(x.size, 0), Number(x.free), percent(x.free / x.size)] for x in spaces]
    return table("Free directions at the end", ["Layer", "Directions", "Free", "Free, %"], rows)


def _collapse(run: Audit) -> Table | None:
    if not (collapse := series.collapse([run])) or not len(collapse.values):
        return None
    rows: list[list[Cell]] = [
        [MEASURE_NAMES[name], *(Number(level, 3) for level in (*levels, collapse.chance[name]))]
        for name, levels in zip(METRICS, collapse.quartiles(), strict=True)
    ]
    title = f"The classes that end at 0% accuracy: {len(collapse.values):,} of {collapse.out_of:,}"
    return table(title, ["Metric", "Least", "Q1", "Median", "Q3", "Greatest", "Chance"], rows)


def _slipping(run: Audit) -> Table | None:
    """By Log-TLR, which still orders the classes that all end at 0% and does not depend on the logits' scale."""
    if not run.standings:
        return None
    *earlier, end = run.standings
    best: dict[int, tuple[float, int]] = {}
    for step, standing in enumerate(earlier):
        # A class with no rival scores 1 by definition.
        for label, measured in standing.per_class.items() if standing.classes > 1 else ():
            if label not in best or measured["log_tlr"] > best[label][0]:
                best[label] = (measured["log_tlr"], step)
    falls = {label: level - end.per_class[label]["log_tlr"] for label, (level, _) in best.items()}
    fallen = sorted((label for label in falls if falls[label] > 0), key=lambda label: -falls[label])
    rows: list[list[Cell]] = []
    for label in fallen[:MOST_SLIPPING]:
        (level, step), now = best[label], end.per_class[label]
        rows.append(
            [
                run.setup.classes[label] if run.setup else f"class {label}",
                Number(step + 1, 0),
                *(Number(value, 3) for value in (level, now["log_tlr"], falls[label])),
                percent(earlier[step].per_class[label]["accuracy"]),
                percent(now["accuracy"]),
                Number(_mean_rank(end, label)),
            ]
        )
    columns = ["Class", "Best after task", "Log-TLR then", "Log-TLR at the end", "Fall"]
    columns += ["Accuracy then, %", "Accuracy at the end, %", "Mean rank at the end"]
    note = (
        f"Classes below their best Log-TLR: {len(fallen):,} of {len(best):,}. At the end, chance is a Log-TLR of "
        f"{end.chance['log_tlr']:.3f} and a rank of {(end.classes + 1) / 2:g}. The best of many noisy figures is "
        "optimistic."
    )
    return table("The classes that slipped furthest", columns, rows, note)


def _mean_rank(standing: Standing, label: int) -> float:
    """TLR is linear in the rank, so its mean gives the rank's."""
    return standing.classes - standing.per_class[label]["tlr"] * (standing.classes - 1)


def _cost(run: Audit) -> Table | None:
    rows: list[list[Cell]] = [
        [title, Number(value * scale, 2)]
        for name, (title, scale) in COST_UNITS.items()
        if (value := getattr(run.cost, name, None)) is not None
    ]
    return table("Cost", ["Resource", "Amount"], rows, "Time leaves out reading the data and measuring.")


def _settings(run: Audit) -> Table | None:
    rows = [
        [key, value if isinstance(value, str) else "unset" if value is None else json.dumps(value, ensure_ascii=False)]
        for key, value in (run.setup.settings if run.setup else {}).items()
    ]
    return table("Settings", ["Setting", "Value"], rows)
