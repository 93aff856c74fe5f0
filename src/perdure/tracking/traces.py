"""What a tracker is told of a run or a model. Only numbers and settings are copied here: no input, class or path."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from perdure.auditing.runs import Audit
from perdure.auditing.study import FIGURES
from perdure.reports.story import Entry, last_component, read_story
from perdure.store.store import Store


class Point(NamedTuple):
    metric: str
    step: int
    value: float


class Part(NamedTuple):
    time: datetime
    points: list[Point]


class Trace(NamedTuple):
    name: str
    """The same for the same run or model, so that nothing is told twice."""
    settings: dict[str, str]
    parts: list[Part]
    """Later ones may be added, and none ever changes."""


def of_run(audit: Audit) -> Trace:
    """A step is a task, except under `epoch/`."""
    setup = audit.setup
    assert setup and audit.cost
    whole = {name: getattr(audit, name) for name in FIGURES} | dict(audit.cost)
    points = [*_points(setup.tasks, whole)]
    for step, row in enumerate(audit.matrix, 1):
        points += _points(step, {"accuracy": audit.incremental_accuracies[step - 1]})
        points += _points(step, {f"task/{task}": cell for task, cell in enumerate(row, 1)})
    for step, drift in enumerate(audit.drift or (), 1):
        points += _points(step, {"drift": drift.relative})
    for step, epoch in enumerate(audit.epochs or (), 1):
        points += _points(step, {f"epoch/task/{task}": x["accuracy"] for task, x in enumerate(epoch.by_task, 1)})
    protocol = {"benchmark": setup.benchmark, "scenario": setup.scenario, "preset": setup.preset}
    title = f"{setup.method}-{setup.benchmark}-{setup.scenario}-order{setup.order}-seed{setup.seed}"
    name = _name(title, setup.model_dump_json())
    return Trace(name, _settings(setup.settings | protocol), [Part(datetime.now(UTC), points)])


def of_model(store: Store) -> Trace:
    """A step is an entry of the log: an update, a refusal or a rollback."""
    entries = read_story(store).entries
    parts = [Part(x.time, [*_points(step, _figures(store, x))]) for step, x in enumerate(entries, 1)]
    name = _name(store.path.resolve().name, store.index.events[0].model_dump_json())
    return Trace(name, _settings(store.version(entries[0].version).recipe), parts)


def _figures(store: Store, entry: Entry) -> dict[str, float | None]:
    figures: dict[str, float | None] = {"version": entry.version, "classes": len(store.version(entry.version).classes)}
    if not (decision := entry.decision):
        return figures
    verdict = decision.verdict
    figures |= {"refused": entry.action == "refused", "forced": entry.action == "forced", "examples": decision.examples}
    figures |= {f"accuracy/{name}": estimate.value for name, estimate in verdict.summary if estimate}
    return figures | {"drift": verdict.drift.relative if verdict.drift else None}


def _points(step: int, figures: Mapping[str, float | None]) -> Iterator[Point]:
    return (Point(metric, step, float(value)) for metric, value in figures.items() if value is not None)


def _name(title: str, identity: str) -> str:
    return f"{re.sub(r'[^\w+.-]', '_', title)}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"


def _settings(values: Mapping[str, Any]) -> dict[str, str]:
    return {key: last_component(x) if key == "backbone" else str(x) for key, x in values.items() if x is not None}
