"""Which row of a table is its header, and which columns hold the inputs and the labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from perdure.data.files import has_image_suffix
from perdure.data.labels import clean
from perdure.errors import PerdureError, listing, suggestion
from perdure.settings.spec import Kind

TEXT_NAMES = ("text",)
IMAGE_NAMES = ("image", "img", "path")
LABEL_NAMES = ("label", "category", "class", "intent")
HEADER_ROWS = 100
"""How far down a header is looked for."""


class Row(NamedTuple):
    place: str
    input: str
    label: str = ""
    problem: str | None = None


class Table(NamedTuple):
    """The two columns that matter, as text, and the input column's name."""

    column: str
    rows: list[Row]
    notes: list[str]


class Header(NamedTuple):
    position: int
    names_found: int
    """How many of the two wanted columns it names. With none, the row was picked by its width alone."""


def fold(name: str) -> str:
    return clean(name).casefold()


@dataclass(frozen=True)
class Wanted:
    """What the caller asks of a table."""

    labels: bool
    kind: Kind | None = None
    input_column: str | None = None
    label_column: str | None = None

    def find_header(self, rows: Sequence[Sequence[str]]) -> Header | None:
        """The first row that names the most wanted columns; else the first that is as wide as most rows are."""
        inputs = {fold(self.input_column)} if self.input_column else {*TEXT_NAMES, *IMAGE_NAMES}
        labels = {fold(self.label_column)} if self.label_column else set(LABEL_NAMES)
        filled = {i: names for i, row in enumerate(rows[:HEADER_ROWS]) if (names := [n for n in map(fold, row) if n])}
        if not filled:
            return None
        usual = Counter(map(len, filled.values())).most_common(1)[0][0]
        first = next(i for i, names in filled.items() if len(names) >= usual)
        best = Header(first, 0)
        for i, names in filled.items():
            found = (not inputs.isdisjoint(names)) + (not labels.isdisjoint(names))
            # Among the data, one such word is a value ("text" is a fine message), unless a gap sets it apart or
            # there are only comments above it.
            commented = all(above[0].startswith("#") for j, above in filled.items() if j < i)
            credible = found == 2 or i <= first + 1 or i - 1 not in filled or commented
            if credible and found > best.names_found:
                best = Header(i, found)
        return best

    def choose(self, header: Sequence[str], where: object) -> tuple[int, int | None]:
        """The positions of the input column and, when labels are wanted, of the label column."""
        named = [i for i, name in enumerate(header) if fold(name)]
        if not self.labels and not self.input_column and len(named) == 1:
            if has_image_suffix(header[named[0]].strip()):
                raise PerdureError(f"{where} starts with an image's path. Add a header row above it, such as `path`.")
            return named[0], None
        taken = fold(self.label_column or ""), fold(self.input_column or "")
        usual = [name for name in (*TEXT_NAMES, *IMAGE_NAMES) if name != taken[0]]
        of_kind = [name for name in usual if (name in TEXT_NAMES) == (self.kind == "text")]
        if self.kind and any(fold(name) in of_kind for name in header):
            usual = of_kind
        inputs = _matches(header, self.input_column, usual)
        usual_labels = [name for name in LABEL_NAMES if name != taken[1]]
        labels = _matches(header, self.label_column, usual_labels)
        faults = [_fault("input", inputs, self.input_column, usual, header)]
        if self.labels:
            faults.append(_fault("label", labels, self.label_column, usual_labels, header))
        if any(faults):
            columns = listing((header[i].strip()[:60] for i in named), most=30)
            raise PerdureError(f"{where} has the columns {columns}. {' '.join(filter(None, faults))}")
        if self.labels and inputs == labels:
            raise PerdureError(f"--input-column and --label-column both name {header[inputs[0]]!r}. Name two columns.")
        return inputs[0], labels[0] if self.labels else None


def _matches(header: Sequence[str], asked: str | None, usual: Sequence[str]) -> list[int]:
    exact = [i for i, name in enumerate(header) if asked and clean(name) == clean(asked)]
    names = [fold(asked)] if asked else usual
    return exact or [i for i, name in enumerate(header) if fold(name) in names]


def _fault(role: str, found: list[int], asked: str | None, usual: Sequence[str], header: Sequence[str]) -> str:
    if len(found) == 1:
        return ""
    names = [header[i].strip() for i in found]
    if len(set(names)) < len(names):
        return f"Several are called {max(names, key=names.count)!r}: rename all but the {role} column."
    if names:
        return f"Each of {listing(names)} could hold the {role}s: choose one with --{role}-column."
    if asked:
        return f"--{role}-column names {asked!r}, which is not among them.{suggestion(asked, header)}"
    return f"None has a usual name for the {role}s ({', '.join(usual)}): choose one with --{role}-column."


def empty_table(path: object) -> PerdureError:
    return PerdureError(f"{path} is empty. A table needs a header row and one row per example.")


def header_notes(rows: Sequence[Sequence[str]], header: Header, where: object) -> list[str]:
    """Say what was not read as data, in case it was."""
    notes = []
    if above := [cells[0] for row in rows[: header.position] if (cells := [cell for cell in row if cell.strip()])]:
        notes.append(f"Skipped the rows above the header of {where}: {listing(cell[:60] for cell in above)}.")
    if not header.names_found:
        notes.append(f"Took {''.join(rows[header.position]).strip()[:60]!r} as the header of {where}, not as an input.")
    return notes


def data_rows(
    rows: Sequence[tuple[str, Sequence[str]]], header: Sequence[str], columns: tuple[int, int | None]
) -> list[Row]:
    """The chosen cells of (place, cells) rows, without blank rows and the headers that joined files repeat."""
    names = list(map(fold, header))
    kept = []
    for place, cells in rows:
        text, label = (cells[i] if i is not None and i < len(cells) else "" for i in columns)
        repeated = len(names) > 1 and fold(text) == names[columns[0]] and list(map(fold, cells)) == names
        if not repeated and any(map(str.strip, cells)):
            kept.append(Row(place, text, label))
    return kept
