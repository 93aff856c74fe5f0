"""Run folders with planted forgetting, and a reader for the pages made from them."""

import re
from xml.etree import ElementTree

import numpy as np

from perdure.auditing.drift import STILL
from perdure.auditing.logits import chance, measures
from perdure.auditing.runs import Cost, Epoch, Inside, Setup
from perdure.auditing.study import SHAPE_THE_DATA
from perdure.store.runs import GRID, MODEL, RUN, GridRecord, RunFolder, RunRecord, TaskRecord, write_record


def make_run(path, tasks=3, classes=6, epochs=4, each=10, skill=4.0, decay=3.0, names=None, settings=None, **setup):
    """A true class's logit leads by `skill`, and an old class's logit sinks by up to `decay` for each later task."""
    class_tasks = np.arange(classes) * tasks // classes
    labels = np.repeat(np.arange(classes), each)
    example_tasks = class_tasks[labels]
    defaults = {"method": "er", "benchmark": "toy", "scenario": "class", "preset": "reduced", "seed": 0, "order": 0}
    setup = Setup(
        **defaults | setup,
        settings=dict.fromkeys(SHAPE_THE_DATA) | {"benchmark.score_on": "test"} | (settings or {}),
        data="0" * 64,
        classes=names or [f"name {k}" for k in range(classes)],
        class_tasks=class_tasks.tolist(),
        tasks=tasks,
    )
    (path / MODEL).mkdir(parents=True)
    write_record(path / RUN, RunRecord(setup=setup, libraries={}))
    noise = np.random.default_rng(setup.seed).normal(size=(len(labels), classes)).astype("float32")

    def logits(time):
        age = np.clip(time - 1 - class_tasks, 0, 3) * np.linspace(1, 0.5, classes)
        return noise + np.eye(classes)[labels] * skill * np.clip(2 * (time - class_tasks), 0, 1) - decay * age

    def epoch(task, number):
        rows, seen = example_tasks <= task, class_tasks <= task
        found = measures(logits(task + (number + 1) / epochs)[rows][:, seen], labels[rows])
        by_task = [{k: x[example_tasks[rows] == t].mean() for k, x in found.items()} for t in range(task + 1)]
        return Epoch(task=task, stage="learn", epoch=number, by_task=by_task, chance=chance(int(seen.sum())))

    folder = RunFolder(path)
    folder.write_array("examples", np.stack([labels, example_tasks]))
    folder.write_array("untrained", noise)
    for task in range(tasks):
        cost = Cost(seconds=1.5, peak_bytes=None, stored_bytes=2_000_000)
        record = TaskRecord(
            cost=cost, inside=Inside(), drift=STILL, epochs=[epoch(task, number) for number in range(epochs)]
        )
        folder.write_task(task, logits(task + 1).astype("float32"), record)
    return path


def make_grid(path, variants, seeds=3, **shared):
    """`variants` has the options of each method's runs."""
    runs = {
        f"{position}-{seed}": shared | {"method": method, "seed": seed} | options
        for position, (method, options) in enumerate(variants.items())
        for seed in range(seeds)
    }
    for name, options in runs.items():
        make_run(path / name, **options)
    write_record(path / GRID, GridRecord(runs=list(runs)))
    return path


class Page:
    """But for its doctype and meta tags, a page is well-formed XML."""

    def __init__(self, file):
        self.source = file.read_text()
        body = self.source[self.source.index("<body>") : self.source.index("</html>")]
        self.body = ElementTree.fromstring(body.replace('"variant" open>', '"variant">'))
        self.text = text(self.body)

    def rows(self, table):
        return [[text(cell) for cell in row] for row in self.body.iterfind(f".//*[@data-table='{table}']//tbody/tr")]

    def charts(self, title):
        return [each.find("svg") for each in self.body.iter("figure") if text(each.find("figcaption")) == title]


def text(node):
    return " ".join("".join(node.itertext()).split())


def points(chart, style):
    """(points, 2) in the SVG's coordinates, over the paths that have this style."""
    paths = " ".join(path.get("d") for path in chart.iter("path") if style in path.get("class").split())
    return np.array(re.findall(r"[-\d.]+", paths), float).reshape(-1, 2)
