"""What holds for a table in any format."""

import csv
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from perdure.data.read import read_inputs, read_labelled
from perdure.errors import PerdureError


def write(path, header, *rows):
    objects = [dict(zip(header, row, strict=True)) for row in rows]
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(objects), path)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(values) + "\n" for values in objects))
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in header, *rows:
            book.active.append(row)
        book.save(path)
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",").writerows([header, *rows])
    return path


def pairs(path, **options):
    return [(record.content, record.label) for record in read_labelled(path, split="train", **options).records()]


@pytest.fixture(params=["csv", "tsv", "jsonl", "xlsx", "parquet"])
def path(request, tmp_path):
    return tmp_path / f"a.{request.param}"


def test_labels_and_texts_stay_text(path):
    rows = [(word, word) for word in ["007", "7", "1.0", "1", "NA", "null", "true", "<script>", "../x"]]
    source = read_labelled(write(path, ["text", "label"], *rows), split="train")
    assert (source.kind, source.count, source.classes) == ("text", 9, tuple(sorted(label for _, label in rows)))
    assert pairs(path) == rows


def test_a_number_is_the_same_class_in_every_format(path):
    assert pairs(write(path, ["text", "label"], ["a", 7], ["b", -1])) == [("a", "7"), ("b", "-1")]


def test_unicode_form_and_outer_spaces_make_no_new_class(path):
    write(path, ["text", "label"], ["a", "café"], ["b", " cafe\u0301 "])
    assert pairs(path) == [("a", "café"), ("b", "café")]


def test_letter_case_is_ambiguous(path):
    with pytest.raises(PerdureError, match="'Cat' and 'cat' differ only in letter case"):
        pairs(write(path, ["text", "label"], ["a", "cat"], ["b", "Cat"]))


def test_blank_rows_are_skipped_and_half_filled_ones_marked(path):
    write(path, ["text", "label"], ["a", "x"], [None, None], [None, "x"], ["b", None])
    records = read_labelled(path, split="train").records()
    assert [record.problem for record in records] == [None, "the text is empty", "it has no label"]


def test_a_row_to_predict_keeps_its_turn_when_its_text_is_missing(path):
    source = read_inputs(write(path, ["id", "text"], [1, "b"], [2, None], [3, "a"]), kind="text")
    assert [(r.content, r.problem) for r in source.records()] == [("b", None), ("", "the text is empty"), ("a", None)]


def test_column_options_beat_the_usual_names(path):
    write(path, ["text", "label", "Body", "Team"], ["a", "b", "c", "d"])
    assert pairs(path, input_column="Body", label_column="team") == [("c", "d")]
    assert [record.content for record in read_inputs(path, kind="text", input_column="body").records()] == ["c"]


def test_image_paths_are_relative_to_the_table_and_keep_their_written_name(path):
    folder, elsewhere = path.parent, path.parent.parent / "c.jpg"
    written = ["img/a.jpg", "img\\b.jpg", str(elsewhere)]
    source = read_labelled(write(path, ["path", "class"], *([name, "x"] for name in written)), split="train")
    assert source.kind == "image"
    assert [record.content for record in source.records()] == [folder / "img/a.jpg", folder / "img/b.jpg", elsewhere]
    assert [record.name for record in source.records()] == written


@pytest.mark.parametrize("column", ["label", "category", "class", "intent"])
@pytest.mark.parametrize(("inputs", "kind"), [("text", "text"), ("image", "image"), ("img", "image")])
def test_the_usual_names_need_no_option(tmp_path, inputs, kind, column):
    source = read_labelled(write(tmp_path / "a.csv", ["id", inputs, column], [1, "a", "x"]), split="train")
    assert (source.kind, source.classes) == (kind, ("x",))


@pytest.mark.parametrize(("cell", "kind"), [("a.JPG", "image"), ("hello " * 100, "text")], ids=["path", "long text"])
def test_the_cells_give_the_kind_of_another_column(tmp_path, cell, kind):
    path = write(tmp_path / "a.csv", ["item", "label"], [cell, "x"])
    assert read_labelled(path, split="train", input_column="item").kind == kind


def test_the_models_kind_chooses_between_text_and_images(tmp_path):
    path = write(tmp_path / "a.csv", ["text", "image", "label"], ["hi", "a.jpg", "x"])
    assert pairs(path, kind="text") == [("hi", "x")]
    assert pairs(path, kind="image") == [(tmp_path / "a.jpg", "x")]


def test_a_web_address_is_marked_as_unusable(tmp_path):
    path = write(tmp_path / "a.csv", ["image", "label"], ["https://shop.invalid/a.jpg", "x"])
    assert "web address" in next(read_labelled(path, split="train").records()).problem


@pytest.mark.parametrize(
    ("header", "options", "message"),
    [
        (["body", "x", "label"], {}, r"a\.csv has the columns 'body', 'x', 'label'.*--input-column"),
        (["text", "class", "label"], {}, "Each of 'class', 'label' could hold the labels.*--label-column"),
        (["text", "label", "label"], {}, "Several are called 'label'"),
        (["text", "x", "team"], {"label_column": "teem"}, "Did you mean 'team'"),
        (["text", "x", "label"], {"input_column": "x", "label_column": "x"}, "both name 'x'"),
        (["text", "x", "label"], {"kind": "image"}, "'text' of .* holds texts, but the model takes images"),
    ],
)
def test_unclear_columns_are_named_with_the_way_out(tmp_path, header, options, message):
    with pytest.raises(PerdureError, match=message):
        pairs(write(tmp_path / "a.csv", header, ["a", "b", "c"]), **options)
