"""A matrix over tasks as a heat map."""

from collections import defaultdict
from itertools import groupby

import numpy as np

from perdure.reports.experiments.canvas import Canvas, Mark, Text, task_ticks
from perdure.reports.experiments.series import spaced

SHADES = 10
MOST_CELLS = 60
"""On a side. A larger matrix shows evenly spaced tasks."""
MOST_NUMBERED = 12


def heat_map(
    title: str, matrix: np.ndarray, axes: tuple[str, str] = ("accuracy on task", "after task"), least: float = 0
) -> Canvas:
    """The shades run from `least` to 1."""
    tasks, shown = len(matrix), spaced(len(matrix), MOST_CELLS)
    cells, side = matrix[np.ix_(shown, shown)], len(shown)
    chart = Canvas(title, (0, tasks), (tasks, 0), (340, 326))
    chart.x_axis(axes[0], task_ticks(tasks, -0.5))
    chart.y_axis(axes[1], task_ticks(tasks, -0.5), grid=False)
    xs, ys = ([place(tasks * edge / side) for edge in range(side + 1)] for place in (chart.x, chart.y))
    # Whole numbers keep the paths short.
    xs, ys = [round(x) for x in xs], [round(y) for y in ys]
    # The small term keeps a mean of 0.3s out of the shade below.
    shades = np.nan_to_num(np.minimum((cells - least) / (1 - least) * SHADES + 1e-9, SHADES - 1), nan=-1).astype(int)
    paths: dict[int, str] = defaultdict(str)
    for row in range(side):
        column = 0
        for shade, run in groupby(shades[row].tolist()):
            end = column + len(list(run))
            paths[shade] += f"M{xs[column]} {ys[row]}H{xs[end]}v{ys[row + 1] - ys[row]}H{xs[column]}"
            column = end
    chart.marks += [Mark(f"cell h{shade}", path) for shade, path in paths.items() if shade >= 0]
    if (np.triu(shades + 1, 1)).any():
        steps = "".join(f"H{x}V{y}" for x, y in zip(xs[1:], ys[1:], strict=True))
        chart.marks.append(Mark("diagonal", f"M{xs[0]} {ys[0]}{steps}"))
    if tasks <= MOST_NUMBERED:
        for row, column in np.argwhere(shades >= 0).tolist():
            style = "light" if shades[row, column] < SHADES / 2 else "dark"
            x, y = round(chart.x(column + 0.5)), round(chart.y(row + 0.5) + 4)
            chart.texts.append(Text(x, y, f"{100 * cells[row, column]:.0f}", style))
    return chart
