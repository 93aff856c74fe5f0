import csv
import io
from base64 import b64decode

import pytest
from reports.made_runs import Page, make_grid, make_run

import perdure
from perdure.api.audits import compare
from perdure.reports.experiments.export import as_csv, as_latex
from perdure.reports.experiments.tables import Number, Table


def cells(text):
    return list(csv.reader(io.StringIO(text.removeprefix("\ufeff"))))


def test_a_csv_has_the_figures_as_numbers_with_a_column_for_each_part(tmp_path):
    path = make_grid(tmp_path / "grid", {"a": {}, "b": {"decay": 0}})
    rows = cells(perdure.report(path, tmp_path / "tables.CSV").read_text())
    start = next(i for i, row in enumerate(rows) if row and row[0].startswith("Paired differences from a"))
    assert "reduced preset" in rows[start][0]
    row = dict(zip(rows[start + 1], rows[start + 2], strict=True))
    found = compare(path).comparisons[0].differences["forgetting"]
    written = [float(row[f"Forgetting{part}"]) for part in ("", ": low", ": high")]
    assert written == pytest.approx([100 * found.mean, 100 * found.low, 100 * found.high], abs=1e-4)
    assert row["Forgetting: verdict"] == "lower"


def test_the_downloads_are_the_exported_files(tmp_path):
    path = make_run(tmp_path / "run")
    links = Page(perdure.report(path, tmp_path / "r.html")).body.findall(".//a[@download]")
    assert [link.get("download") for link in links] == ["run-tables.csv", "run-tables.tex"]
    for link in links:
        written = perdure.report(path, tmp_path / link.get("download")).read_bytes()
        assert b64decode(link.get("href").split(",")[1]) == written
        assert b"reduced preset" in written and b"a single seed" in written


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", "  =1", "\t=1", "\r=1"])
def test_no_text_in_a_csv_starts_a_formula(name):
    title, header, (label, number), note, _ = cells(as_csv([Table(name, [name, "x"], [[name, Number(-1.5)]], name)]))
    assert all(text[0] in "'\\" for text in (title[0], header[0], label, note[0]))
    assert number == "-1.5"


def test_latex_escapes_names_and_sets_numbers_as_maths():
    rows = [[r"[a]_\b{&%$#~^}" + "\n", Number(-1.26, deviation=0.5)], ["c", Number(2, 1, True, None, -1, 5, "higher")]]
    lines = as_latex([Table("50%", ["Name", "Figure"], rows)]).splitlines()
    assert r"\caption{50\%.}" in lines
    assert lines[lines.index(r"\toprule") - 1 : lines.index(r"\bottomrule")] == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"Name & Figure \\",
        r"\midrule",
        r"{[}a{]}\_\textbackslash{}b\{\&\%\$\#\textasciitilde{}\textasciicircum{}\}\textbackslash{}n"
        r" & $-1.3 \pm 0.5$ \\",
        r"c & $+2.0\ [-1.0, +5.0]$ higher \\",
    ]


def test_a_long_latex_table_is_split_without_losing_a_row():
    text = as_latex([Table("Long", ["a", "b"], [["row", Number(i, 0)] for i in range(100)])])
    assert (text.count(r"\begin{table}"), text.count("row & ")) == (3, 100)
