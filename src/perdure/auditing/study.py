"""Many runs: grouped into variants, and compared in pairs that share a seed and a class order."""

import json
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any, Literal

import numpy as np

from perdure.auditing.runs import Audit, Setup
from perdure.settings.spec import Spec

FIGURES = (
    "final_accuracy",
    "learning_accuracy",
    "retention",
    "backward_transfer",
    "forgetting",
    "average_incremental_accuracy",
    "new_class_accuracy",
    "spread",
    "forward_transfer",
    "accuracy_after_one_epoch",
    "intransigence",
    "untrained_accuracy",
)
COSTS = ("seconds", "peak_bytes", "stored_bytes")
COMPARED = ("final_accuracy", "learning_accuracy", "retention", "forgetting", "average_incremental_accuracy")
PAIRED_BY = ("seed", "benchmark.order")
SHAPE_THE_DATA = ("benchmark.score_on", "benchmark.train_per_class", "benchmark.test_per_class")


class Average(Spec):
    mean: float
    deviation: float | None
    """The sample standard deviation. None for a single run."""


class Variant(Spec):
    """The runs that differ only in seed and class order."""

    name: str
    """The method, and the settings that tell it from its other variants."""
    protocol: str
    """The benchmark, scenario and preset, in words. Only variants with the same one are compared."""
    runs: list[int]
    """Positions in the study's runs."""
    figures: dict[str, Average]
    """Each of FIGURES and COSTS that all of the runs have."""


class Difference(Spec):
    """A variant's figure less the baseline's, with Student's 95% interval over the pairs."""

    mean: float
    low: float | None
    high: float | None
    verdict: Literal["higher", "lower", "inconclusive", "single pair"]


class Pair(Spec):
    seed: int
    order: int
    differences: dict[str, float]


class Comparison(Spec):
    """The difference in final accuracy is that in learning accuracy plus that in retention."""

    variant: str
    baseline: str
    protocol: str
    differences: dict[str, Difference]
    pairs: list[Pair]


class Study(Spec):
    runs: list[Audit]
    variants: list[Variant]
    comparisons: list[Comparison]
    """Each variant against the first one of its protocol."""


def study(audits: Sequence[Audit]) -> Study:
    """Results of other tools have no setup to pair by, so they are listed and not compared."""
    runs = list(audits)
    protocols: dict[str, dict[str, dict[tuple[int, int], int]]] = defaultdict(lambda: defaultdict(dict))
    setups = {position: run.setup for position, run in enumerate(runs) if run.setup}
    for position, setup in setups.items():
        alike = [other for other in setups.values() if other.benchmark == setup.benchmark]
        protocol = describe(setup) + (f", data {setup.data[:6]}" if len({x.data for x in alike}) > 1 else "")
        siblings = [x for x in alike if (x.method, x.data, describe(x)) == (setup.method, setup.data, describe(setup))]
        # The same run given twice is still one pair.
        protocols[protocol][_name(setup, siblings)].setdefault((setup.seed, setup.order), position)
    variants, comparisons = [], []
    for protocol, groups in protocols.items():
        settings = {name: setups[next(iter(group.values()))].settings for name, group in groups.items()}
        for name, group in groups.items():
            joint = groups.get(_nearest_joint(settings[name], settings), {})
            for key in group.keys() & joint.keys():
                gap = intransigence(runs[group[key]], runs[joint[key]])
                runs[group[key]] = runs[group[key]].model_copy(update={"intransigence": gap})
            members = list(group.values())
            variants.append(Variant(name=name, protocol=protocol, runs=members, figures=_averages(runs, members)))
        (baseline, base), *others = groups.items()
        for name, group in others:
            if pairs := [_pair(key, runs[group[key]], runs[base[key]]) for key in sorted(group.keys() & base.keys())]:
                found = {figure: difference([pair.differences[figure] for pair in pairs]) for figure in COMPARED}
                comparisons.append(
                    Comparison(variant=name, baseline=baseline, protocol=protocol, differences=found, pairs=pairs)
                )
    return Study(runs=runs, variants=variants, comparisons=comparisons)


def describe(setup: Setup) -> str:
    """A run's protocol in words."""
    split, train, test = (setup.settings[key] for key in SHAPE_THE_DATA)
    words = [setup.benchmark, f"{setup.scenario}-incremental", f"{setup.preset} preset"]
    words += [f"{train} training examples a class"] if train else []
    words += [f"{test} scored a class"] if test else []
    words += ["among all classes"] if setup.space == "all" else []
    return ", ".join([*words, f"scored on {split} data"])


def intransigence(run: Audit, joint: Audit) -> float:
    ours, reference = (np.array(each.matrix, float).diagonal() for each in (run, joint))
    return float((reference - ours).mean())


def difference(values: Sequence[float]) -> Difference:
    mean = fmean(values)
    if len(values) == 1:
        return Difference(mean=mean, low=None, high=None, verdict="single pair")
    from scipy.special import stdtrit

    reach = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / len(values) ** 0.5
    low, high = mean - reach, mean + reach
    return Difference(
        mean=mean, low=low, high=high, verdict="higher" if low > 0 else "lower" if high < 0 else "inconclusive"
    )


def _nearest_joint(ours: dict[str, Any], variants: dict[str, dict[str, Any]]) -> str:
    """The name of the joint variant that shares most of these settings. Empty if there is not just one."""
    agreement = {
        name: sum(ours.get(key) == value for key, value in theirs.items() if key not in PAIRED_BY)
        for name, theirs in variants.items()
        if name.split()[0] in ("joint", "cmm-joint")
    }
    best = [name for name, shared in agreement.items() if shared == max(agreement.values())]
    return best[0] if len(best) == 1 else ""


def _name(setup: Setup, siblings: Sequence[Setup]) -> str:
    def spelled(value: Any) -> str:
        return value if isinstance(value, str) else "unset" if value is None else json.dumps(value)

    differing = [
        f"{key}={spelled(value)}"
        for key, value in setup.settings.items()
        if key not in PAIRED_BY and any(other.settings.get(key) != value for other in siblings)
    ]
    return " ".join([setup.method, *differing])


def _averages(runs: Sequence[Audit], members: Sequence[int]) -> dict[str, Average]:
    columns = {name: [getattr(runs[member], name) for member in members] for name in FIGURES}
    columns |= {name: [getattr(runs[member].cost, name, None) for member in members] for name in COSTS}
    return {
        name: Average(mean=fmean(values), deviation=stdev(values) if len(values) > 1 else None)
        for name, values in columns.items()
        if None not in values
    }


def _pair(key: tuple[int, int], run: Audit, baseline: Audit) -> Pair:
    differences = {name: getattr(run, name) - getattr(baseline, name) for name in COMPARED}
    return Pair(seed=key[0], order=key[1], differences=differences)
