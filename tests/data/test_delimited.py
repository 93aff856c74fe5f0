import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.data.read import read_inputs, read_labelled
from perdure.errors import PerdureError

CLEAN = 'text,label\n"Crème, brûlée; €5",café\ntop up,card\n'
SEMICOLONS = 'text;label\n"Crème, brûlée; €5";café\ntop up;card\n'
TABS = "text\tlabel\nCrème, brûlée; €5\tcafé\ntop up\tcard\n"
FORMS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": TABS,
    "bars": TABS.replace("\t", "|"),
    "declared separator": "sep=;\n" + SEMICOLONS,
    "spaces after commas": '"text", "label"\n"Crème, brûlée; €5", "café"\ntop up, card\n',
    "blank rows": "\n" + CLEAN.replace("café\n", "café\n\n,\n  \n") + "\n",
    "title": "Export of May, all shops\n\n" + CLEAN,
    "padded title": 'Export;\n"May" batch;\n' + SEMICOLONS,
    "title that is a column's name": "Text\n" + CLEAN,
    "capitals": CLEAN.replace("text,label", "TEXT ,Label"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "joined files": CLEAN.replace("café\n", "café\n\ufefftext,label\n"),
    "other columns": 'id,label,text\n1,café,"Crème, brûlée; €5"\n2,card,top up',
}


@pytest.fixture
def table(tmp_path):
    def write(text, name="a.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def pairs(path, **options):
    return [(record.content, record.label) for record in read_labelled(path, split="train", **options).records()]


@pytest.mark.parametrize("form", FORMS)
def test_every_way_to_save_a_table_reads_like_the_clean_file(table, form):
    assert pairs(table(FORMS[form])) == [("Crème, brûlée; €5", "café"), ("top up", "card")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_from_windows_read_like_the_clean_file(table, encoding):
    assert pairs(table(SEMICOLONS.replace("\n", "\r\n"), "b.CSV", encoding)) == pairs(table(CLEAN))


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(
    st.lists(st.tuples(st.text("aé ,;|\t\n\"'\\").filter(str.strip), st.sampled_from(["a", "b;c", "d,e"])), min_size=1),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_wrote_comes_back(tmp_path_factory, rows, separator, quoting):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator, quoting=quoting).writerows([("text", "label"), *rows])
    assert pairs(path) == rows


def test_a_skipped_title_is_quoted_in_a_note(table):
    assert "'Export of May'" in read_labelled(table(FORMS["title"]), split="train").notes[0]


def test_tab_separated_text_may_leave_quotes_bare(table):
    assert pairs(table('text\tlabel\n"no" he said\ta\n5" nail\tb\n', "a.tsv")) == [
        ('"no" he said', "a"),
        ('5" nail', "b"),
    ]


def test_a_very_long_cell_is_read(table):
    assert pairs(table(f"text,label\n{'a' * 200_000},x\n")) == [("a" * 200_000, "x")]


def test_a_bad_row_is_kept_with_its_cause_and_place(table):
    path = table('text,label\n"two\nlines",a\n\n ,b\nno label\n')
    assert [(record.place, record.problem) for record in read_labelled(path, split="train").records()] == [
        (f"{path}, row 2", None),
        (f"{path}, row 4 (line 5)", "the text is empty"),
        (f"{path}, row 5 (line 6)", "it has no label"),
    ]


@pytest.mark.parametrize("header", ["text", "message"])
def test_one_column_to_predict_keeps_its_commas(table, header):
    source = read_inputs(table(f"{header}\nhello, there\nbye\nthanks\n"), kind="text")
    assert [record.content for record in source.records()] == ["hello, there", "bye", "thanks"]
    assert ["Took 'message' as the header" in note for note in source.notes] == [True] * (header == "message")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", r"a\.csv is empty"),
        ("text,label\n", r"a\.csv holds no examples"),
        ("text,label\nhi,\n", r"a\.csv has no labels"),
        ("text,label\nhi,a\nyes, please,b\n", r"a\.csv, row 3 has 3 fields, but the header has 2.*comma"),
        ("text,label,note\nhi,a,\nho,a,\nyes, please,b,\n", "row 4 has 4 fields"),
        ('text,label\nhi,a\n"open,b\nbye,c\n', r"a\.csv, row 3: a cell opens with a quote"),
    ],
)
def test_a_broken_table_names_the_cause_and_place(table, text, message):
    with pytest.raises(PerdureError, match=message):
        pairs(table(text))
