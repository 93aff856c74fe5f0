"""Other tools' accuracy matrices, as .npy, .json or .csv files or in memory."""

import csv
import json
import re
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from perdure import progress
from perdure.data.encoding import read_text
from perdure.errors import PerdureError

MOST_TASKS = 5000
MOST_BYTES = 300_000_000
_EMPTY = {"", "-", "nan", "na", "n/a", "#n/a", "null", "none"}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?")
_SHAPE = "Row i must hold the accuracies on tasks 1 to i after task i."
_SUMMARY = re.compile(r"(avg|average|mean|overall|sum|total)[.:]?( acc\.?| accuracy)?", re.IGNORECASE)


def read_matrix(path: Path) -> np.ndarray:
    if path.stat().st_size > MOST_BYTES:
        raise PerdureError(f"{path} is over {MOST_BYTES // 10**6} MB, which is too large for an accuracy matrix.")
    if path.suffix.lower() == ".npy":
        return as_matrix(load_numpy(path), str(path))
    if path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods"):
        raise PerdureError(f"{path} is a workbook. Save the sheet that holds the matrix as CSV.")
    text, notes = read_text(path)
    for note in notes:
        progress.note(note)
    if path.suffix.lower() != ".json":
        return as_matrix(_table(text, path), str(path))
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise PerdureError(f"{path} is not valid JSON: {error}.") from error
    if isinstance(content, dict) and "matrix" not in content:
        raise PerdureError(f'{path} has no key "matrix". Give a list of rows, alone or under that key.')
    return as_matrix(content["matrix"] if isinstance(content, dict) else content, str(path))


def load_numpy(path: Path) -> Any:
    """An .npy file's array, or an .npz file's arrays by name."""
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except Exception as error:  # NumPy and zipfile each have their own errors for damaged bytes.
        raise PerdureError(
            f"{path} is damaged, or holds Python objects, which are never unpickled. Save plain arrays of numbers."
        ) from error


def as_matrix(rows: Any, where: str) -> np.ndarray:
    """A square matrix of fractions with NaN above the diagonal, from rows of fractions or percent of any length."""
    rows = rows.tolist() if hasattr(rows, "tolist") else rows
    if isinstance(rows, list | tuple):
        rows = [row.tolist() if hasattr(row, "tolist") else row for row in rows]
    if not isinstance(rows, list) or not rows or not all(isinstance(row, list | tuple) for row in rows):
        raise PerdureError(f"{where} is not a matrix. {_SHAPE}")
    tasks, widest = len(rows), max(map(len, rows))
    if tasks > MOST_TASKS:
        raise PerdureError(f"{where} has {tasks:,} rows, and the limit is {MOST_TASKS:,} tasks.")
    if widest != tasks:
        raise PerdureError(
            f"{where} has {tasks} rows and {widest} columns, and must have as many of each. {_SHAPE} Leave out "
            "totals, units and remarks, and put any row names in the first column."
        )
    matrix = np.full((tasks, tasks), np.nan)
    for i, row in enumerate(rows):
        for j, cell in enumerate(row):
            if (number := _number(str(cell))) is None or number < 0 or number > 100:
                raise PerdureError(f"{where}: after task {i + 1}, task {j + 1} has {cell!r}, which is not an accuracy.")
            matrix[i, j] = number
    lower = np.tri(tasks, dtype=bool)
    if np.nansum(matrix[~lower]) and not np.nansum(np.tril(matrix, -1)):
        raise PerdureError(f"{where} has values above its diagonal and none below. Transpose it. {_SHAPE}")
    if len(missing := np.argwhere(lower & np.isnan(matrix))):
        i, j = (missing[0] + 1).tolist()
        raise PerdureError(f"{where} has no accuracy for task {j} after task {i}. {_SHAPE}")
    percent = np.nanmax(matrix) > 1 or "%" in str(rows[0][0])
    return np.where(lower, matrix / (100 if percent else 1), np.nan)


def _number(cell: str) -> float | None:
    """NaN for an empty cell, and None for text. An accuracy has no thousands, so a comma is a decimal one."""
    cell = cell.strip().lower()
    if cell in _EMPTY:
        return np.nan
    cell = cell.removesuffix("%").strip().replace(",", ".")
    return float(cell) if _NUMBER.fullmatch(cell) else None


def _table(text: str, path: Path) -> list[list[str]]:
    """The cells of a CSV file, without titles, a header or a column of row names."""
    lines = [line.strip(" ") for line in text.splitlines() if line.strip(' \t,;|"')]
    if not lines:
        raise PerdureError(f"{path} is empty. {_SHAPE}")
    # The last row is the only one that is sure to be full.
    separator = next((mark for mark in ";\t|," if mark in lines[-1].strip()), " ")
    try:
        parsed = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise PerdureError(f"{path} is not a table of numbers: {error}.") from error
    rows = [row[: max((j + 1 for j, cell in enumerate(row) if cell.strip()), default=0)] for row in parsed]
    wordy = list(takewhile(lambda row: not any(map(_is_number, row)), rows))
    # With a row and a column of means the table is still square, and would pass for one more task.
    names = [row[-1] for row in wordy if len(row) > 1] + [row[0] for row in rows[len(wordy) :] if row]
    if summary := next(filter(_SUMMARY.fullmatch, map(str.strip, names)), None):
        raise PerdureError(f"{path} has a row or a column {summary!r}, which is not a task. Delete it. {_SHAPE}")
    # What follows a header is data even if it holds no number, so that a bad first cell is named and not dropped.
    headers = (i for i, row in enumerate(wordy, 1) if len(row) == len(rows[-1]) and _number(row[-1]) is None)
    rows = rows[next(headers, len(wordy)) :]
    # A header or a column of names may be task numbers, as pandas writes them.
    if len(rows) > 2 and _counts(rows[0][1 - len(rows) :], len(rows) - 1):
        del rows[0]
    firsts = [row[0] if row else "" for row in rows]
    numbered = _counts(firsts, len(rows)) and len(rows[-1]) > len(rows)
    return [row[1:] for row in rows] if numbered or not any(map(_is_number, firsts)) else rows


def _is_number(cell: str) -> bool:
    return (number := _number(cell)) is not None and not np.isnan(number)


def _counts(cells: list[str], count: int) -> bool:
    """Whether the cells are that many whole numbers in turn, from 0 or 1."""
    given = [cell.strip() for cell in cells]
    return count > 0 and any(given == [str(start + n) for n in range(count)] for start in (0, 1))
