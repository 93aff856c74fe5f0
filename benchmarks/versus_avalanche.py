"""The baselines beside Avalanche's: do they agree, and how much faster do they train? Needs avalanche-lib."""

import argparse
import logging
import statistics
import tempfile
import warnings
from functools import cache, partial
from pathlib import Path
from typing import Any

import avalanche_side
import torch
from common import perdure

from perdure import run
from perdure.auditing.runs import Audit
from perdure.auditing.study import difference
from perdure.experiments.experiment import prepare, resolve, unresolved
from perdure.ops.kernels import fast_dtype
from perdure.scenarios import pool
from perdure.scenarios.spec import parse

ALIKE = {
    "benchmark.all_outputs": True,
    "benchmark.watched": 0,
    "train.schedule": "constant",
    "train.momentum": 0,
    "train.weight_decay": 0,
    "train.lr": 0.05,
    "fisher.estimator": "batch-empirical",
    "fisher.examples": "unset",
    "ewc.strength": 500,
    "si.strength": 100,
    "si.damping": 0.1,
    "lwf.strength": 1,
    "memory.size": 500,
}
"""What Avalanche does, or both can do."""
OWN = {
    "ewc-online": {"method": "ewc", "ewc.online": True, "ewc.decay": 0.9},
    "der++": {"memory.fill": "balanced"},
    "icarl": {"train.lr": 0.5},
}
METHODS = ("naive", "joint", "ewc", "ewc-online", "si", "lwf", "er", "a-gem", "der++", "er-ace", "icarl")


def figures(audit: Audit) -> dict[str, float]:
    told = audit.label_spaces["task"].final_accuracy
    return {"final": audit.final_accuracy, "learning": audit.learning_accuracy, "with task id": told}


def ours(options: argparse.Namespace, settings: dict[str, Any]) -> Audit:
    """A timed run goes through the command, as a user's does."""
    words = [settings["method"], options.benchmark, "--scenario", options.scenario]
    words += [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    with tempfile.TemporaryDirectory() as out:
        if not options.timed:
            return run(*words[:2], out, data=options.data, scenario=options.scenario, settings=settings)
        return Audit(**perdure("run", *words, "--out", out, *(["--data", options.data] if options.data else [])))


def spread(values: list[float]) -> str:
    return f"{statistics.mean(values):.1f}" + (f" ({statistics.stdev(values):.1f})" if len(values) > 1 else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--scenario", choices=["class", "domain"], default="class")
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    parser.add_argument("--timed", action="store_true", help="report the ratios of time, in float32 too")
    parser.add_argument("--plain", action="store_true", help="repair and uncap Avalanche's SI; no mirroring in iCaRL")
    options = parser.parse_args()
    if options.plain:
        avalanche_side.remove_extras()
    logging.getLogger("perdure").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    benchmark, pools = parse(options.benchmark), cache(partial(pool.load, folder=options.data))
    precisions: dict[str, dict[str, str]] = {"perdure": {}}
    if options.timed and fast_dtype(torch.device("cpu"), "auto") != torch.float32:
        precisions["float32"] = {"precision": "float32"}
    ratios = []
    for name in options.methods:
        wanted = {"method": name} | ALIKE | OWN.get(name, {}) | dict(each.split("=") for each in options.set)
        usable = {key: value for key, value in wanted.items() if key in unresolved(wanted["method"]).fields}
        sides: dict[str, list[tuple[Audit, float]]] = {"Avalanche": [], "perdure": []}
        for seed in range(options.seeds):
            settings = usable | {"seed": seed}
            experiment = prepare(resolve(settings, benchmark, "reduced"), benchmark, options.scenario, "reduced", pools)
            sides["Avalanche"].append(avalanche_side.run(experiment))
            for side, more in precisions.items():
                audit = ours(options, settings | more)
                sides.setdefault(side, []).append((audit, audit.cost.seconds))
        ratios.append(statistics.median(speed_ratios(sides["Avalanche"], sides["perdure"])))
        show(name, sides, options.timed)
    if options.timed:
        print(f"The geometric mean of the ratios is {statistics.geometric_mean(ratios):.2f}x.")


def speed_ratios(theirs: list[tuple[Audit, float]], runs: list[tuple[Audit, float]]) -> list[float]:
    return [slow / fast for (_, slow), (_, fast) in zip(theirs, runs, strict=True)]


def show(name: str, sides: dict[str, list[tuple[Audit, float]]], timed: bool) -> None:
    theirs = sides.pop("Avalanche")
    for side, runs in sides.items():
        words = []
        for figure in figures(runs[0][0]):
            a, b = ([100 * figures(audit)[figure] for audit, _ in each] for each in (runs, theirs))
            gap = difference([x - y for x, y in zip(a, b, strict=True)])
            words.append(f"{figure} {spread(a)} against {spread(b)}, {gap.verdict}")
        if timed:
            ratios = speed_ratios(theirs, runs)
            words.append(
                f"{spread([s for _, s in runs])} s against {spread([s for _, s in theirs])} s, "
                f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
            )
        print(f"{name}, {side}: {'; '.join(words)}", flush=True)


if __name__ == "__main__":
    main()
