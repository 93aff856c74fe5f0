"""A table that the page, the CSV and the LaTeX all show, and the names of the figures in it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from perdure.auditing.logits import LabelSpace
from perdure.auditing.verdict import METRIC_NAMES

MEASURE_NAMES = {"accuracy": "Accuracy", **METRIC_NAMES}
SPACE_NAMES: dict[LabelSpace, str] = {
    "seen": "No task id, classes seen so far",
    "all": "No task id, all classes",
    "task": "Task id given",
}
COST_UNITS = {
    "seconds": ("Learning time, s", 1.0),
    "peak_bytes": ("Peak memory, MB", 1e-6),
    "stored_bytes": ("Stored, MB", 1e-6),
}
DIVISOR = "Backward transfer and forgetting divide by T - 1, for T tasks."


@dataclass(frozen=True)
class Number:
    value: float
    digits: int = 1
    signed: bool = False
    deviation: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: str | None = None

    def spell(self, value: float) -> str:
        """The value or an end of its range. Only a true zero goes without a sign, so that a verdict can be checked."""
        return f"{value:{'+' if self.signed and value else 'z'}.{self.digits}f}"


Cell = str | Number | None


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[Cell]]
    note: str = ""

    @property
    def numeric(self) -> list[bool]:
        return [any(isinstance(cell, Number) for cell in column) for column in zip(*self.rows, strict=True)]


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[Cell]], note: str = "") -> Table | None:
    """What was not measured is left out: an empty column, a row with only its name, or the whole table."""
    filled = [row for row in rows if any(cell is not None for cell in row[1:])]
    kept = [index for index in range(len(columns)) if any(row[index] is not None for row in filled)]
    return Table(title, [columns[i] for i in kept], [[row[i] for i in kept] for row in filled], note) if kept else None


def percent(fraction: float | None, signed: bool = False) -> Number | None:
    return None if fraction is None else Number(100 * fraction, signed=signed)


def words(key: str) -> str:
    return key.replace("_", " ").capitalize()
