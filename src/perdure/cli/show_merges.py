"""Merges as lines for a person to read."""

from collections.abc import Iterator

from perdure.auditing.merged import Merged
from perdure.auditing.runs import Audit
from perdure.auditing.study import Study
from perdure.cli.text import plain, table
from perdure.errors import counted
from perdure.reports.experiments import experts
from perdure.reports.experiments.grid_tables import protocols
from perdure.reports.experiments.tables import Cell, Number, Table


def merged(result: Merged) -> Iterator[str]:
    yield plain(f"Version {result.version} has {counted(len(result.classes), 'class', 'classes')}: {result.how}.")
    rows = [
        (f"  {each.model}", f"version {each.version}", f"{each.before:.1%} to {each.after:.1%}", f"n={each.n}")
        for each in result.origins
        if each.n
    ]
    if rows:
        yield from ("", "Accuracy on held-out examples, before and now:", *table(rows))
    else:
        yield "No model kept held-out examples, so nothing was measured. Check the result with `evaluate`."


def edited(result: Merged) -> str:
    (parent,) = result.origins
    done = f"Version {result.version} is current: {result.how}."
    if not parent.n:
        return f"{done}\nNo held-out examples are left, so nothing was measured. Check the result with `evaluate`."
    return f"{done}\nAccuracy on {parent.n:,} held-out examples went from {parent.before:.1%} to {parent.after:.1%}."


def of_run(run: Audit) -> Iterator[str]:
    yield from (*_lines(experts.by_task([run])), *_lines(experts.by_layer([run])))


def of_study(study: Study) -> Iterator[str]:
    for protocol in protocols(study):
        yield from (*_lines(experts.by_variant(protocol.runs)), *_lines(experts.by_budget(protocol.runs)))


def _lines(found: Table | None) -> list[str]:
    return (
        [f"\n{found.title}:", *table([found.columns, *(list(map(_text, row)) for row in found.rows)])] if found else []
    )


def _text(cell: Cell) -> str:
    if not isinstance(cell, Number):
        return cell or ""
    ends = "" if cell.low is None or cell.high is None else f" ({cell.spell(cell.low)} to {cell.spell(cell.high)})"
    return cell.spell(cell.value) + ends
