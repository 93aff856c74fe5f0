"""Every command, on few images and on many. Short of the full size, the many go through Python alone."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import perdure
from perdure.nets.backbones import DEFAULTS
from sections import runs
from sections.bench import Bench
from sections.calls import Call, show


def without_data(bench: Bench) -> Iterator[tuple[str, Call]]:
    out = bench.fresh()
    yield "demo", Call("demo", out, lambda line: None, words=("demo", "--out", out))
    yield "list", Call("recipes", words=("list",))
    yield "describe", Call("describe", "er")


def creation(bench: Bench) -> dict[str, object]:
    backbone = bench.sized("small-cnn", "small-cnn", DEFAULTS["image"])
    return {"new": True, "force": True, "backbone": backbone, "settings": {"auto.adapts": False}}


def with_data(bench: Bench, first: Path, second: Path, other: Path) -> Iterator[tuple[str, Call]]:
    """`other` is a model that has learned the second batch alone."""
    model, run, grid = bench.fresh(), bench.fresh(), bench.fresh("grid.toml")
    yield "learn --new", Call("learn", model, first, **creation(bench))
    yield "merge", Call("merge", bench.fresh(), model, other)
    yield "learn", Call("learn", model, second, force=True)
    yield "predict", Call("predict", model, first)
    yield "evaluate", Call("evaluate", model, first)
    yield "export", Call("export", model, bench.fresh("model.onnx"))
    yield "classes", Call("classes", model)
    yield "classes --drop", Call("drop_classes", model, "0000", words=("classes", model, "--drop", "0000"))
    yield "log", Call("log", model)
    yield "report of a model", Call("report", model, out=bench.fresh("model.html"))
    yield "rollback", Call("rollback", model)
    yield "prune", Call("prune", model, keep=1)
    yield "run", Call("run", "er", "data-2", out=run, data=first, settings=runs.settings("er"))
    yield "audit", Call("audit", run)
    yield "report of a run", Call("report", run, out=bench.fresh("run.html"))
    lines = (f"{key} = {value!r}" for key, value in runs.settings("er").items())
    grid.write_text("\n".join(["benchmarks = 'data-2'", "recipes = ['finetune', 'er']", "[set]", *lines]))
    yield "grid", Call("grid", grid, out=bench.fresh(), data=first)


def measure(bench: Bench) -> None:
    show("", partial(without_data, bench))
    for place, count in enumerate(bench.sized([20], [40, 1000], [80, 1000])):
        first, second = (bench.inputs("image", count, range(k, k + 4), size=(64, 64)) for k in (0, 4))
        perdure.learn(other := bench.fresh(), second, **creation(bench))
        show(f"{count:,} images: ", partial(with_data, bench, first, second, other), not place or bench.size == "full")
