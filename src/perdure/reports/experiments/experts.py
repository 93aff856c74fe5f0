"""Tables on the methods that merge an expert after each task. Given several runs, they show means."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from perdure.auditing.experts import Coefficients, Expert
from perdure.auditing.runs import Audit
from perdure.auditing.study import difference
from perdure.reports.experiments.series import spaced
from perdure.reports.experiments.tables import Cell, Number, Table, percent, table

MOST_LAYERS, MOST_MERGES = 40, 12
ACCURACIES = ("Expert, %", "Merged, %", "Final, %")
TERMS = (
    "Expert is the accuracy on the task just before its merge. Nominal is the schedule's coefficient. Effective is the "
    "mean of the weights' own coefficients, weighted by importance, and kept is that mean weighted by the expert's "
    "squared move."
)


def by_task(runs: Sequence[Audit]) -> Table | None:
    if not all(map(_experts, runs)):
        return None
    rows, last = [], [_experts(run)[-1].coefficients for run in runs]
    for task in range(len(runs[0].matrix)):
        merges = [_experts(run)[task].coefficients for run in runs]
        shares = [_mean(getattr(x, name)[task] for x in last if x) for name in ("nominal_shares", "effective_shares")]
        rows.append([Number(task + 1, 0), *_accuracies([(run, task) for run in runs]), *_merged(merges), *shares])
    note = (
        f"{TERMS} The shares are each expert's in the final weights. An expert that starts from the merged model also "
        "carries the earlier tasks, so what remains of a task's own update is what was kept."
    )
    columns = ["Task", *ACCURACIES, "Nominal", "Effective", "Kept", "Nominal share", "Effective share"]
    return table("Each task's expert and its merge", columns, rows, note)


def by_layer(runs: Sequence[Audit]) -> Table | None:
    merges = [[x.coefficients for x in _experts(run) if x.coefficients] for run in runs]
    if min(map(len, merges)) < 2:
        return None
    shown, layers = _spaced(range(1, len(merges[0])), MOST_MERGES), merges[0][0].layers
    rows: list[list[Cell]] = [["(nominal)", *(_mean(run[task].nominal for run in merges) for task in shown), None]]
    for place in _spaced(range(len(layers)), MOST_LAYERS):
        low, median, high = map(fmean, zip(*(run[-1].layers[place].quantiles for run in merges), strict=True))
        means = (_mean(run[task].layers[place].effective for run in merges) for task in shown)
        rows.append([layers[place].name, *means, Number(median, 3, low=low, high=high)])
    note = "The last column is the last merge's median over single weights, with the 10th and 90th percentiles."
    note += " Evenly spaced layers are shown." * (len(layers) > MOST_LAYERS)
    columns = ["Layer", *(f"Task {task + 1}" for task in shown), "Single weights"]
    return table("The effective coefficient in each layer", columns, rows, note)


def by_variant(variants: Mapping[str, Sequence[Audit]]) -> Table | None:
    rows: list[list[Cell]] = []
    for name, runs in variants.items():
        if cases := [(run, task) for run in runs for task in range(1, len(_experts(run)))]:
            rows.append([name, *_accuracies(cases), *_merged([_experts(run)[t].coefficients for run, t in cases])])
    columns = ["Variant", *ACCURACIES, "Nominal", "Effective", "Kept"]
    return table("Experts and their merges, as means over the tasks after the first", columns, rows, TERMS)


def by_budget(variants: Mapping[str, Sequence[Audit]]) -> Table | None:
    """Only where the tasks of one run got different numbers of epochs."""
    finals = {name: _finals_by_budget(runs) for name, runs in variants.items()}
    finals = {name: found for name, found in finals.items() if len(found) > 1}
    rows: list[list[Cell]] = []
    for name, found in finals.items():
        for epochs, ours in found.items():
            base = {} if name == next(iter(finals)) else next(iter(finals.values())).get(epochs, {})
            gaps = [100 * (ours[key] - base[key]) for key in ours if key in base]
            gap = Number((x := difference(gaps)).mean, 1, True, None, x.low, x.high, x.verdict) if gaps else None
            cases = [(run, t) for run in variants[name] for t, x in enumerate(_experts(run)) if x.epochs == epochs]
            rows.append([name, Number(epochs, 0), *_accuracies(cases), gap])
    note = "The difference is in final accuracy, from the first variant here, paired by seed and class order."
    return table("Tasks by their budget", ["Variant", "Epochs", *ACCURACIES, "Difference"], rows, note)


def _finals_by_budget(runs: Sequence[Audit]) -> dict[int, dict[tuple[int, int], float]]:
    found: dict[int, dict[tuple[int, int], float]] = {}
    for run in runs:
        budgets = [expert.epochs for expert in _experts(run)]
        for epochs in set(budgets):
            finals = [final or 0.0 for final, budget in zip(run.matrix[-1], budgets, strict=True) if budget == epochs]
            assert run.setup
            found.setdefault(epochs, {})[run.setup.seed, run.setup.order] = fmean(finals)
    return dict(sorted(found.items()))


def _experts(run: Audit) -> list[Expert]:
    return [each.expert for each in run.inside or () if each.expert]


def _accuracies(cases: Sequence[tuple[Audit, int]]) -> list[Cell]:
    rows = [(_experts(run)[task].accuracy, run.matrix[task][task], run.matrix[-1][task]) for run, task in cases]
    return [percent(mean.value) if (mean := _mean(column)) else None for column in zip(*rows, strict=True)]


def _merged(merges: Sequence[Coefficients | None]) -> list[Cell]:
    return [_mean(getattr(x, name) for x in merges if x) for name in ("nominal", "effective", "kept")]


def _mean(values: Iterable[float | None]) -> Number | None:
    known = [value for value in values if value is not None]
    return Number(fmean(known), 3) if known else None


def _spaced(items: range, most: int) -> list[int]:
    return [items[place] for place in spaced(len(items), most)]
