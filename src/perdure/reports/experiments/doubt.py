"""The "seen before?" test in a run's report."""

import numpy as np

from perdure.auditing.doubt import BATCH, Doubt
from perdure.auditing.runs import Audit
from perdure.reports.experiments.canvas import Canvas
from perdure.reports.experiments.heat import MOST_CELLS, heat_map
from perdure.reports.experiments.tables import Number, Table, table

AXES = ("on task", "after task")


def doubts(run: Audit) -> list[Doubt]:
    """One after each task, or none."""
    return [each.doubt for each in run.inside or () if each.doubt]


def doubt_maps(run: Audit) -> list[Canvas]:
    if not (rows := doubts(run)):
        return []
    information = np.array([row.information for row in rows])
    shares = information / information.max(1, keepdims=True).clip(min=1e-12)
    maps = [heat_map("Mutual information, in percent of the row's greatest", shares, AXES)]
    if all(row.unseen for row in rows):
        unseen = np.array([row.unseen for row in rows])
        maps.append(heat_map(f"Batches of {BATCH} that are judged unseen, in percent", unseen, AXES))
    return maps


def doubt_table(run: Audit) -> Table | None:
    if not 0 < len(rows := doubts(run)) <= MOST_CELLS:
        return None
    columns = ["After task", *(f"On {task + 1}" for task in range(len(rows))), "Threshold", "AUROC", "AUROC, batches"]
    figures = [(*row.information, row.threshold, row.auroc, row.batch_auroc) for row in rows]
    cells = [
        [Number(task, 0), *(None if value is None else Number(value, 3) for value in values)]
        for task, values in enumerate(figures, 1)
    ]
    note = "AUROC is for telling later tasks from those learned. Chance is 0.5."
    return table("Mutual information, in nats", columns, cells, note)
