from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from perdure.data.images import decode
from perdure.data.read import read_labelled
from perdure.errors import PerdureError


def read(data, labels, **options):
    return read_labelled(data, labels, split="train", **options)


@pytest.mark.parametrize(
    "labels",
    [["1", " 0 "], [1, 0], [b"1", b"0"], np.array([1.0, 0.0]), np.array([[1], [0]]), torch.tensor([1, 0])],
)
def test_labels_in_any_container_become_the_same_names(labels):
    source = read(np.array(["a", "b"]), labels)
    assert (source.kind, source.classes) == ("text", ("0", "1"))
    assert [(record.content, record.label) for record in source.records()] == [("a", "1"), ("b", "0")]


def test_rows_of_a_tensor_are_float32_vectors():
    source = read(torch.tensor([[1, 2], [3, 4]], dtype=torch.bfloat16, requires_grad=True), ["a", "b"])
    vectors = np.stack([record.content for record in source.records()])
    assert (source.kind, vectors.dtype, vectors.tolist()) == ("vector", np.float32, [[1, 2], [3, 4]])


def test_images_may_come_in_any_mix_of_forms(tmp_path):
    image, path = Image.new("RGB", (6, 5), (51, 51, 51)), tmp_path / "a.png"
    image.save(path)
    forms = [image, path, str(path), path.read_bytes(), np.asarray(image), torch.full((3, 5, 6), 0.2)]
    source = read(forms, ["x"] * 6, kind="image")
    assert [decode(record.content).tobytes() for record in source.records()] == [image.tobytes()] * 6


def test_gaps_are_marked_by_position():
    records = read(["a", None, " ", "b"], ["x", "x", "x", float("nan")]).records()
    assert [(record.place, record.problem) for record in records if record.problem] == [
        ("data[1]", "the input is missing"),
        ("data[2]", "the text is empty"),
        ("data[3]", "it has no label"),
    ]
    assert next(read([[1.0, np.inf]], ["x"]).records()).problem == "the vector holds NaN or infinity"


def test_paths_given_as_strings_are_not_learned_as_texts(tmp_path):
    (tmp_path / "a.jpg").touch()
    with pytest.raises(PerdureError, match=r"texts are paths of images.*pathlib\.Path"):
        read([str(tmp_path / "a.jpg")], ["x"])


@pytest.mark.parametrize(
    ("data", "labels", "message"),
    [
        (["a"], None, "needs `labels`"),
        ([], [], "no examples"),
        (["a", "b"], ["x"], "2 inputs but 1 labels"),
        (["a", "b"], "xy", "`labels` must be a sequence"),
        ({"a", "b"}, ["x", "y"], "`data` must be a sequence"),
        (["a", "b"], np.eye(2), r"labels\[0\] holds 2 values"),
        (["a", Path("b.jpg")], ["x", "y"], r"mix texts \(data\[0\]\) and images \(b\.jpg\)"),
        ([[1, 2], [1, 2, 3]], ["x", "y"], r"data\[1\] has 3 numbers, but data\[0\] has 2"),
        ([1.5], ["x"], r"data\[0\] is not a text"),
        (np.full((1, 5, 5, 3), -2.0), ["x"], r"data\[0\] is not an image.*do not normalise"),
        (np.zeros((1, 5, 5, 2)), ["x"], r"not \(5, 5, 2\)"),
    ],
)
def test_unusable_data_names_the_cause_and_place(data, labels, message):
    with pytest.raises(PerdureError, match=message):
        read(data, labels)
