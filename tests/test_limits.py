"""Each limit of docs/limits.md that the readers' own tests do not show."""

from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from api.journeys import TEXTS, run, snapshot, table, teach

import perdure
from perdure import PerdureError
from perdure.data import matrices
from perdure.experiments.grid_file import MOST_RUNS
from perdure.nets.backbones import MOST_CHARACTERS
from perdure.nets.text_import import MOST_TOKENS
from perdure.nets.vision import LARGEST_SIZE
from perdure.scenarios.spec import MOST_TASKS
from perdure.settings import limits


def test_the_page_states_the_figures_that_are_enforced():
    page = (Path(__file__).parents[1] / "docs/limits.md").read_text()
    stated = [
        f"| {limits.MOST_PIXELS // 10**6} megapixels |",
        f"| {limits.LONGEST_TEXT:,} characters |",
        f"| {limits.MOST_CLASSES:,} |",
        f"| {limits.MOST_TABLE_BYTES // 10**9} GB |",
        f"| {limits.MOST_PARQUET_ROWS:,} rows |",
        f"| {LARGEST_SIZE:,} pixels |",
        f"| {MOST_TASKS:,} steps |",
        f"| {MOST_RUNS:,} runs |",
        f"| {matrices.MOST_TASKS:,} tasks, and {matrices.MOST_BYTES // 10**6} MB |",
        f" {MOST_TOKENS} tokens at most",
        f" {MOST_CHARACTERS:,} characters |",
    ]
    assert [figure for figure in stated if figure not in page] == []


def huge_image(home):
    """Only a header, so a refusal that needed the pixels would call it truncated."""
    (home / "photos/a").mkdir(parents=True)
    (home / "photos/a/map.ppm").write_bytes(b"P6 20000 12501 255 ")
    return home / "photos", ("--new", "--backbone", "small-cnn")


def long_text(home):
    (home / "t.csv").write_text(f"text,label\nshort,a\n{'x' * 1_000_001},b\n")
    return home / "t.csv", TEXTS


def many_classes(home):
    """With a backbone that cannot be loaded, to show that the labels are counted first."""
    (home / "t.csv").write_text("text,label\n" + "".join(f"hello,id{n}\n" for n in range(10_001)))
    return home / "t.csv", ("--new", "--backbone", "./no such folder")


def huge_table(home):
    with (home / "t.csv").open("wb") as file:
        file.truncate(2_000_000_001)  # a hole, which takes no space
    return home / "t.csv", TEXTS


def stray_cell(home):
    book = openpyxl.Workbook()
    book.active.append(["text", "label"])
    book.active["XFD1048576"] = "x"
    book.save(home / "t.xlsx")
    return home / "t.xlsx", TEXTS


def many_rows(home):
    pq.write_table(pa.table({"text": pa.nulls(20_000_001)}), home / "t.parquet")
    return home / "t.parquet", TEXTS


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (huge_image, "map.ppm: the image has more than 250 megapixels"),
        (long_text, "row 3: the text has 1,000,001 characters, and the limit is 1,000,000"),
        (many_classes, "10,001 classes, and the limit is 10,000"),
        (huge_table, "t.csv has 2,000,000,001 bytes, and the limit for a table is 2 GB"),
        (stray_cell, "max 100000000)). Clear any cell that lies far from the table"),
        (many_rows, "t.parquet has 20,000,001 rows, and the limit is 20,000,000"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_just_past_a_limit_learn_names_it_and_leaves_nothing(tmp_path, make, message):
    data, options = make(tmp_path)
    ran = run("learn", tmp_path / "model", data, *options)
    assert (ran.status, message in ran.err) == (2, True), ran.err
    assert list(tmp_path.iterdir()) == [data]


def test_a_text_at_the_limit_is_answered_and_a_longer_one_can_be_skipped(tmp_path):
    run("learn", tmp_path / "model", table(tmp_path / "t.csv", "ab"), *TEXTS)
    answers = perdure.predict(tmp_path / "model", ["x" * 1_000_000, "x" * 1_000_001], skip_bad=True)
    assert [len(answer.input) for answer in answers] == [1_000_000]


def test_no_verb_takes_a_model_past_the_limit_on_classes(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_CLASSES", 3)
    teach(one := tmp_path / "one", "abc")
    teach(other := tmp_path / "other", "cd")
    data = table(tmp_path / "t.csv", "abcd")
    before = snapshot(tmp_path)
    for verb in (
        lambda: teach(one, "cd"),
        lambda: perdure.merge(tmp_path / "both", one, other),
        lambda: perdure.add_classes(one, "d"),
        lambda: perdure.run("lda", "data-2", tmp_path / "run", data=data, backbone="ngrams"),
    ):
        with pytest.raises(PerdureError, match="4 classes, and the limit is 3"):
            verb()
    assert snapshot(tmp_path) == before
