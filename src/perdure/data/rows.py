"""A table's rows as records: texts, or paths of images relative to the table."""

from pathlib import Path

from perdure.data.columns import IMAGE_NAMES, TEXT_NAMES, Row, Table, Wanted, fold
from perdure.data.files import has_image_suffix, is_file
from perdure.data.labels import clean
from perdure.data.records import check_kind, labelled, listed, text_problem
from perdure.data.source import Record, Source
from perdure.settings.spec import Kind


def from_table(path: Path, table: Table, wanted: Wanted) -> Source:
    kind = _kind(path, table, wanted)
    check_kind(kind, wanted.kind, f"The column {table.column.strip()!r} of {path}")
    records = []
    for row in table.rows:
        record = _text(row) if kind == "text" else image_at(path.parent, row.input, row.place)
        record = record._replace(problem=row.problem) if row.problem else record
        records.append(labelled(record, clean(row.label)) if wanted.labels else record)
    return listed(kind, records, table.notes)


def image_at(folder: Path, written: str, place: str) -> Record:
    """The image that a cell names. It is called what the table calls it, so that output can be joined to the table."""
    name = written.strip()
    if not name:
        return Record(b"", None, place, place, "it names no image")
    if name.lower().startswith(("http://", "https://")):
        return Record(b"", None, name, place, "it is a web address; download the image and give its path")
    return Record(_locate(folder, name), None, name, f"{place} ({name})")


def _locate(folder: Path, name: str) -> Path:
    # A table made on Windows has backslashes.
    if "\\" in name and not is_file(folder / name):
        return folder / name.replace("\\", "/")
    return folder / name


def _text(row: Row) -> Record:
    return Record(row.input, None, row.input, row.place, text_problem(row.input))


def _kind(path: Path, table: Table, wanted: Wanted) -> Kind:
    """A usual column name settles it, unless the user chose that column for a model of texts; else the cells do."""
    name = fold(table.column)
    if name in TEXT_NAMES and wanted.kind != "image":
        return "text"
    if name in IMAGE_NAMES and not (wanted.kind == "text" and wanted.input_column):
        return "image"
    cells = [cell for row in table.rows[:200] if (cell := row.input.strip())]
    if not cells:
        return wanted.kind or "text"
    paths = sum(has_image_suffix(cell) or is_file(_locate(path.parent, cell)) for cell in cells)
    return "image" if paths * 2 > len(cells) else "text"
