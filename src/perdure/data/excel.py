"""Excel workbooks: the one visible sheet that has the wanted columns."""

from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from perdure.data.columns import Table, Wanted, data_rows, empty_table, header_notes
from perdure.data.labels import as_text
from perdure.errors import PerdureError, listing


def read(path: Path, wanted: Wanted) -> Table:
    sheets = _sheets(path)
    headers = {name: header for name, rows in sheets.items() if (header := wanted.find_header(rows))}
    if not headers:
        raise empty_table(path)
    most = max(header.names_found for header in headers.values())
    name, *rivals = (name for name, header in headers.items() if header.names_found == most)
    rows, header = sheets[name], headers[name]
    where = f"{path}, sheet {name!r}" if len(headers) > 1 else str(path)
    names = rows[header.position]
    columns = wanted.choose(names, where)
    if rivals:
        raise PerdureError(
            f"{path} has several sheets that could hold the examples: {listing([name, *rivals])}. Save the one to "
            "read as a file of its own, or hide the others."
        )
    notes = header_notes(rows, header, where)
    if len(headers) > 1:
        notes.insert(0, f"Read only the sheet {name!r} of {path}.")
    placed = [(f"{where}, row {number}", cells) for number, cells in enumerate(rows, 1)]
    return Table(names[columns[0]], data_rows(placed[header.position + 1 :], names, columns), notes)


def _sheets(path: Path) -> dict[str, list[list[str]]]:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheets = {
                sheet.name: book.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python(skip_empty_area=False)
                for sheet in book.sheets_metadata
                if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
            }
    except CalamineError as error:
        stray = "Cell limit" in str(error)
        advice = "Clear any cell that lies far from the table" if stray else "Save it as xlsx without a password"
        raise PerdureError(
            f"{path} cannot be read as an Excel workbook ({error}). {advice}, or save it as CSV."
        ) from error
    return {name: [list(map(as_text, row)) for row in rows] for name, rows in sheets.items()}
