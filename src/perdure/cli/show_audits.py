"""Audits as lines for a person to read."""

from collections.abc import Iterator

from perdure.auditing.matrix import Figures
from perdure.auditing.runs import Audit
from perdure.cli.text import table

MOST_COLUMNS = 20
LABEL_SPACES = {"seen": "classes seen so far", "all": "all classes", "task": "task id given"}


def audits(results: list[tuple[str, Audit]]) -> Iterator[str]:
    first = results[0][1]
    columns: list[tuple[str, Figures]] = list(results)
    if len(results) == 1 and first.label_spaces:
        columns = [(LABEL_SPACES[space], figures) for space, figures in first.label_spaces.items()]
    names = [name for name in Figures.model_fields if name != "matrix"]
    rows = [(name.replace("_", " "), *(f"{getattr(each, name):z.2%}" for _, each in columns)) for name in names]
    yield from table([("", *(title for title, _ in columns)), ("tasks", *(len(x.matrix) for _, x in columns)), *rows])
    yield "\nFinal accuracy is learning accuracy plus retention. Backward transfer and forgetting divide by tasks - 1."
    if len(results) > 1:
        return
    if len(first.matrix) <= MOST_COLUMNS:
        cells = [["" if cell is None else f"{100 * cell:.1f}" for cell in row] for row in first.matrix]
        yield "\nAccuracy in percent on each task:"
        yield from table([("after", *range(1, len(cells) + 1)), *((i, *row) for i, row in enumerate(cells, 1))])
    if first.standings:
        yield "\nWhere the true class stands among those seen, with the chance level in brackets:"
        lines = [
            (i, each.classes, *(f"{value:.3f} ({each.chance[name]:.2f})" for name, value in each.mean.items()))
            for i, each in enumerate(first.standings, 1)
        ]
        yield from table([("after", "classes", *first.standings[0].mean), *lines])
