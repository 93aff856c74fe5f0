"""CSV and TSV. The separator is the one under which the header names the wanted columns."""

import csv
import io
import re
from collections import Counter
from itertools import islice, product
from pathlib import Path
from typing import Any

from perdure.data.columns import HEADER_ROWS, Header, Table, Wanted, data_rows, empty_table, header_notes
from perdure.data.encoding import read_text
from perdure.errors import PerdureError

_SEPARATORS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar"}
_NO_SEPARATOR = "\0"


def read(path: Path, wanted: Wanted) -> Table:
    text, notes = read_text(path)
    csv.field_size_limit(max(csv.field_size_limit(), min(len(text) + 1, 2**31 - 1)))
    separators = sorted(_SEPARATORS, key=lambda separator: (separator == "\t") != (path.suffix.lower() == ".tsv"))
    if declared := re.match(r'"?sep=([^\s"]|\t)"?[,;\t ]*(?=\n)', text, re.IGNORECASE):
        # Its line break stays, so that later lines keep their numbers.
        text, separators = text[declared.end() :], [declared[1]]
    dialect, header, top = _find_header(text, separators, wanted, path)
    names = top[header.position]
    if path.suffix.lower() == ".txt" and not header.names_found:
        raise PerdureError(f"{path} has no header that names its columns. Add a first line, such as `text`.")
    columns = wanted.choose(names, path)
    separator = dialect["delimiter"]
    if len(names) == 1:
        # With one column there is nothing to separate, and spreadsheets then leave commas unquoted.
        dialect["delimiter"] = _NO_SEPARATOR
    rows = _parse(text, path, dialect, header.position + 1)
    _check_widths(rows, len(names), separator)
    return Table(names[columns[0]], data_rows(rows, names, columns), notes + header_notes(top, header, path))


def _find_header(
    text: str, separators: list[str], wanted: Wanted, path: Path
) -> tuple[dict[str, Any], Header, list[list[str]]]:
    """The dialect that best explains the top of the file, with the header and the rows that it gives."""
    lines = io.StringIO(text)
    guesses = []
    for separator, spaced in product(separators, (False, True)):
        dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": spaced}
        lines.seek(0)
        top = list(islice(csv.reader(lines, **dialect), HEADER_ROWS))
        if header := wanted.find_header(top):
            names = top[header.position]
            earliest = -header.position if header.names_found else 0
            unpadded = not any(name.startswith(" ") for name in names)
            guesses.append(((header.names_found, earliest, len(names), unpadded), (dialect, header, top)))
    if not guesses:
        raise empty_table(path)
    return max(guesses, key=lambda guess: guess[0])[1]


def _parse(text: str, path: Path, dialect: dict[str, Any], skip: int) -> list[tuple[str, list[str]]]:
    """The place and cells of each row after the first `skip`."""
    lines = io.StringIO(text)
    # Titles are free text, so quotes are not held against them.
    titles = csv.reader(lines, **dialect)
    number = sum(1 for _ in islice(titles, skip))
    reader = csv.reader(lines, strict=True, **dialect)
    rows: list[tuple[str, list[str]]] = []
    while True:
        number += 1
        line = titles.line_num + reader.line_num + 1
        # After a cell with a line break, a spreadsheet and an editor count differently.
        place = f"{path}, row {number}" + (f" (line {line})" if line != number else "")
        try:
            rows.append((place, next(reader)))
        except StopIteration:
            return rows
        except csv.Error as error:
            if dialect["delimiter"] == "\t" and '""' not in text:
                # Many programs write tab-separated files with no quoting, so a quote is a character like any other.
                return _parse(text, path, {**dialect, "quoting": csv.QUOTE_NONE}, skip)
            raise PerdureError(
                f"{place}: a cell opens with a quote that is not closed at its end. Put the whole cell in double "
                'quotes, and write each quote inside it twice ("").'
            ) from error


def _check_widths(rows: list[tuple[str, list[str]]], width: int, separator: str) -> None:
    """An extra field shifts the label, even when the field that falls off the end is empty."""
    filled = [(place, cells) for place, cells in rows if any(map(str.strip, cells))]
    widths = Counter(len(cells) for _, cells in filled)
    for place, cells in filled:
        if len(cells) > width and (widths[len(cells)] * 2 <= len(filled) or any(map(str.strip, cells[width:]))):
            raise PerdureError(
                f"{place} has {len(cells)} fields, but the header has {width}. If a cell contains a "
                f"{_SEPARATORS.get(separator, separator)}, put that cell in double quotes."
            )
