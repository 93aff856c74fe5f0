import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from perdure.data.read import read_inputs, read_labelled
from perdure.errors import PerdureError


def write(path, images, labels, names=("dog", "cat", "ant"), **options):
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": names}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table({"image": images, "label": labels}, metadata=metadata), path, **options)
    return path


def embedded(*contents):
    return [{"bytes": content, "path": None} for content in contents]


def test_shards_of_a_split_join_in_order_each_with_its_own_class_names(tmp_path):
    (data := tmp_path / "data").mkdir()
    write(data / "train-00000-of-00002.parquet", embedded(b"a", b"b"), [1, 0])
    write(data / "train-00001-of-00002.parquet", embedded(b"c"), [0], names=["cat"])
    write(data / "test-00000-of-00001.parquet", embedded(b"d"), [2])
    source = read_labelled(tmp_path, split="train")
    assert (source.kind, source.count, source.classes) == ("image", 3, ("cat", "dog"))
    for _ in range(2):
        assert [(r.content, r.label) for r in source.records()] == [(b"a", "cat"), (b"b", "dog"), (b"c", "cat")]
    assert read_labelled(tmp_path, split="test").classes == ("ant",)


def test_an_image_is_bytes_or_a_path_beside_the_file(tmp_path):
    cells = [{"bytes": b"a", "path": "a.jpg"}, {"bytes": None, "path": "b.jpg"}, None]
    first, second, third = read_inputs(write(tmp_path / "a.parquet", cells, [0, 0, 0]), kind="image").records()
    assert (first.content, first.name, first.label, first.problem) == (b"a", "a.jpg", None, None)
    assert second.content == tmp_path / "b.jpg"
    assert (third.problem, third.place) == ("it names no image", f"{tmp_path}/a.parquet, row 3")


def test_plain_bytes_and_categorical_labels(tmp_path):
    path = write(tmp_path / "a.parquet", [b"a", b"b"], pa.array(["y", "x"]).dictionary_encode())
    assert [(r.content, r.label) for r in read_labelled(path, split="train").records()] == [(b"a", "y"), (b"b", "x")]


def test_minus_one_is_unlabelled_not_the_last_class(tmp_path):
    source = read_labelled(write(tmp_path / "a.parquet", embedded(b"a", b"b"), [0, -1]), split="train")
    assert [(r.label, r.problem) for r in source.records()] == [("dog", None), (None, "it has no label")]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 3], r"a\.parquet, row 2: the label is 3, but the file names only the classes 0 to 2"),
        ([-1, -1], "has no labels"),
        ([[0], [0, 1]], "'label' of .* not one value per row"),
    ],
)
def test_unusable_labels_name_the_cause(tmp_path, labels, message):
    with pytest.raises(PerdureError, match=message):
        read_labelled(write(tmp_path / "a.parquet", embedded(b"a", b"b"), labels), split="train")


def test_images_stream_through_a_large_row_group(tmp_path):
    random = np.random.default_rng(0)
    images = embedded(*(random.bytes(32_000) for _ in range(1000)))
    path = write(tmp_path / "a.parquet", images, [0] * 1000, write_batch_size=16)
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in read_labelled(path, split="train").records()]
    assert len(held) == 1000
    assert max(held) < path.stat().st_size / 3
