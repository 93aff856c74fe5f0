"""Tables as CSV and as LaTeX."""

from collections.abc import Callable, Iterator, Sequence

from perdure.reports.experiments.tables import Cell, Number, Table
from perdure.reports.spreadsheet import spreadsheet, visible

MOST_LATEX_COLUMNS, MOST_LATEX_ROWS = 21, 40
_PARTS = ("deviation", "low", "high", "verdict")
_LATEX = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    # At the start of a row, these would be read as an option of the line break or the rule before them.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
)


def as_csv(tables: Sequence[Table]) -> str:
    """One block for each table."""
    blocks = ([[table.title], *_spread(table), *([[table.note]] if table.note else []), []] for table in tables)
    return spreadsheet(row for block in blocks for row in block)


def as_latex(tables: Sequence[Table]) -> str:
    lines = (line for table in tables for line in _floats(table))
    return "\n".join([r"% Needs \usepackage{booktabs,graphicx}.", *lines, ""])


FORMATS: dict[str, Callable[[Sequence[Table]], str]] = {".csv": as_csv, ".tex": as_latex}


def _spread(table: Table) -> Iterator[tuple[str | float, ...]]:
    """The header and the rows, with a column for each part of a number, so that a spreadsheet can compute with it."""
    columns: list[list[str | float]] = []
    for name, cells in zip(table.columns, zip(*table.rows, strict=True), strict=True):
        columns.append([name, *(_bare(cell.value if isinstance(cell, Number) else cell) for cell in cells)])
        for part in _PARTS:
            values = [getattr(cell, part, None) for cell in cells]
            if any(value is not None for value in values):
                columns.append([f"{name}: {part}", *map(_bare, values)])
    return zip(*columns, strict=True)


def _bare(value: str | float | None) -> str | float:
    if value is None or isinstance(value, str):
        return value or ""
    return value if isinstance(value, int) else round(float(value), 4) + 0.0  # the sum turns -0.0 into 0.0


def _floats(table: Table) -> Iterator[str]:
    """A float cannot break across pages, so a long table becomes several."""
    if len(table.columns) > MOST_LATEX_COLUMNS:
        yield f"\n% Too wide for a page, so only in the CSV: {visible(table.title)}"
        return
    header, rows = _row(table.columns), list(map(_row, table.rows))
    alignment = "".join("r" if numeric else "l" for numeric in table.numeric)
    for start in range(0, len(rows), MOST_LATEX_ROWS):
        caption = f"{table.title} (continued)." if start else f"{table.title}. {table.note}".strip()
        yield from ("", r"\begin{table}[htbp]", r"\centering\small", rf"\caption{{{_latex(caption)}}}")
        yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
        yield from (rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule")
        yield from rows[start : start + MOST_LATEX_ROWS]
        yield from (r"\bottomrule", r"\end{tabular}}", r"\end{table}")


def _row(cells: Sequence[Cell]) -> str:
    return " & ".join(map(_latex, cells)) + r" \\"


def _latex(cell: Cell) -> str:
    if not isinstance(cell, Number):
        return visible(cell or "").translate(_LATEX)
    text = cell.spell(cell.value)
    if cell.deviation is not None:
        text += rf" \pm {cell.spell(cell.deviation)}"
    if cell.low is not None and cell.high is not None:
        text += rf"\ [{cell.spell(cell.low)}, {cell.spell(cell.high)}]"
    return f"${text}$ {cell.verdict or ''}".rstrip()
