import openpyxl
import pytest

from perdure.data.read import read_labelled
from perdure.errors import PerdureError

ROWS = [["text", "label"], ["hi", "x"]]


def read(folder, hidden=(), **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(folder / "a.xlsx")
    return read_labelled(folder / "a.xlsx", split="train")


def test_a_title_and_margins_leave_the_row_numbers_true(tmp_path):
    source = read(tmp_path, May=[[], [None, "Export"], [], [None, "text", "label"], [None, 12, True]])
    assert [(r.content, r.label, r.place) for r in source.records()] == [("12", "true", f"{tmp_path}/a.xlsx, row 5")]


def test_the_visible_sheet_with_the_columns_is_read_and_named(tmp_path):
    source = read(tmp_path, hidden=["April"], About=[["Made in May"]], April=[ROWS[0], ["old", "y"]], May=ROWS)
    assert source.classes == ("x",)
    assert source.notes[0].startswith("Read only the sheet 'May'")


def test_two_such_sheets_are_ambiguous(tmp_path):
    with pytest.raises(PerdureError, match=r"several sheets.*'April', 'May'"):
        read(tmp_path, April=ROWS, May=ROWS)


def test_an_empty_workbook_says_so(tmp_path):
    with pytest.raises(PerdureError, match=r"a\.xlsx is empty"):
        read(tmp_path)
