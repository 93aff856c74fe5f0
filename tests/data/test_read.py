import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from perdure.data.read import read_inputs, read_labelled
from perdure.errors import PerdureError


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("shots/deep").mkdir(parents=True)
    Path("empty").mkdir()
    for name in "z.jpg", "shots/b.jpg", "shots/deep/a.png", "a.doc", "a.xlsx", "a.parquet":
        Path(name).write_text("something else")
    Path("paths.csv").write_text("path\nz.jpg\n")
    Path("texts.csv").write_text("text\nfrom the table\n")
    Path("bare.csv").write_text("z.jpg\nshots/b.jpg\n")
    Path("bare.txt").write_text("hello\nbye\n")


def names(inputs, kind):
    return [record.name for record in read_inputs(inputs, kind=kind).records()]


def test_inputs_keep_their_order_and_their_repeats():
    inputs = ["z.jpg", Image.new("RGB", (2, 2)), Path("shots"), "paths.csv"]
    assert names(inputs, "image") == ["z.jpg", "inputs[1]", "shots/b.jpg", "shots/deep/a.png", "z.jpg"]


def test_for_a_text_model_only_a_path_object_is_a_file():
    assert names(["texts.csv", Path("texts.csv")], "text") == ["texts.csv", "from the table"]
    assert names("hello", "text") == ["hello"]


@pytest.mark.parametrize(
    ("shape", "kind", "each"),
    [
        ((5,), "vector", [(5,)]),
        ((2, 5), "vector", [(5,)] * 2),
        ((8, 8), "image", [(8, 8)]),
        ((8, 8, 3), "image", [(8, 8, 3)]),
        ((3, 8, 8), "image", [(3, 8, 8)]),
        ((2, 8, 8), "image", [(8, 8)] * 2),
        ((2, 3, 8, 8), "image", [(3, 8, 8)] * 2),
    ],
)
def test_an_array_is_one_input_or_a_batch_by_its_shape(shape, kind, each):
    source = read_inputs(np.zeros(shape), kind=kind)
    assert [record.content.shape for record in source.records()] == each
    assert bool(source.notes) == (shape == (3, 8, 8))


@pytest.mark.parametrize(
    ("inputs", "kind", "message"),
    [
        ([], "text", "nothing to predict"),
        ("gone.jpg", "image", r"gone\.jpg does not exist"),
        ("empty", "image", "empty holds no images"),
        (Path("shots"), "text", "shots holds images, but the model takes texts"),
        ("texts.csv", "image", "holds texts, but the model takes images"),
        ("bare.csv", "image", "Add a header row"),
        (Path("bare.txt"), "text", r"bare\.txt has no header"),
    ],
)
def test_unusable_inputs_name_the_cause_and_place(inputs, kind, message):
    with pytest.raises(PerdureError, match=message):
        names(inputs, kind)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("", {}, "path is empty"),
        ("gone", {}, "gone does not exist"),
        ("z.jpg", {}, r"z\.jpg is one image"),
        ("a.doc", {}, r"a\.doc is neither a folder nor a table"),
        ("a.xlsx", {}, r"a\.xlsx cannot be read as an Excel workbook"),
        ("a.parquet", {}, r"a\.parquet cannot be read as Parquet"),
        ("shots", {"kind": "text"}, "shots holds images, but the model takes texts"),
        ("shots", {"labels": ["x"]}, "brings its own labels"),
    ],
)
def test_unusable_data_names_the_cause_and_place(data, options, message):
    with pytest.raises(PerdureError, match=message):
        read_labelled(data, split="train", **options)


def test_the_readers_start_without_the_slow_imports():
    code = "import sys, perdure.data.read, perdure.data.images; print({'torch', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
