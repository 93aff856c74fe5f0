import datasets
import numpy as np
import pytest
import torch
from api.journeys import folder, pictures, state, texts, vectors
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import perdure
from perdure import PerdureError
from perdure.data.read import read_labelled

IMAGES = {"new": True, "recipe": "lda", "backbone": "small-cnn"}
TEXTS = IMAGES | {"backbone": "ngrams"}


class Once(IterableDataset):
    def __init__(self, items):
        self.items = iter(items)

    def __iter__(self):
        return self.items


def labels_of(data, **options):
    return [record.label for record in read_labelled(data, split="train", **options).records()]


def intents(names, seed=0):
    inputs, labels = texts(names, 9, seed)
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["z", "b", "a"]))
    return datasets.Dataset.from_dict({"text": inputs, "label": labels}, features)


@pytest.mark.parametrize("transform", [None, transforms.ToTensor()])
def test_an_image_folder_gives_the_model_that_its_folder_gives(tmp_path, transform):
    data = ImageFolder(folder(tmp_path / "data", ["owl", "ant"], 6), transform)
    perdure.learn(tmp_path / "one", data, **IMAGES)
    perdure.learn(tmp_path / "other", tmp_path / "data", **IMAGES)
    assert state(tmp_path / "one") == state(tmp_path / "other")
    assert [answer.label for answer in perdure.predict(tmp_path / "one", data)] == ["ant"] * 6 + ["owl"] * 6


def test_subsets_and_joined_sets_keep_each_parts_own_names(tmp_path):
    first, second = (ImageFolder(folder(tmp_path / names, names, 2)) for names in ("ab", "cd"))
    assert labels_of(Subset(ConcatDataset([first, second]), [7, 0, 4, 3])) == ["d", "a", "c", "b"]
    assert labels_of(ImageFolder(tmp_path / "ab", target_transform=lambda k: 1 - k)) == ["1", "1", "0", "0"]


@pytest.mark.parametrize(("transform", "place"), [(None, "01.png"), (transforms.ToTensor(), r"data\[1\]")])
def test_a_broken_image_is_named_and_can_be_skipped(tmp_path, transform, place):
    data = ImageFolder(folder(tmp_path / "data", "ab", 3), transform)
    (tmp_path / "data/a/01.png").write_bytes(b"not an image")
    with pytest.raises(PerdureError, match=place):
        perdure.learn(tmp_path / "model", data, **IMAGES)
    perdure.learn(tmp_path / "model", data, skip_bad=True, **IMAGES)
    assert perdure.log(tmp_path / "model").versions[0].examples == 5


def test_tensors_and_a_stream_that_comes_once_give_the_model_that_arrays_give(tmp_path):
    inputs, numbers = vectors("ab")[0], np.arange(2).repeat(30)
    perdure.learn(tmp_path / "arrays", inputs, numbers, new=True, recipe="lda")
    kinds = {
        "tensors": TensorDataset(torch.from_numpy(inputs), torch.from_numpy(numbers)),
        "stream": Once({"x": x, "label": y} for x, y in zip(inputs, numbers, strict=True)),
        "lists": datasets.Dataset.from_dict({"x": inputs, "label": numbers}).with_format("torch"),
    }
    for name, data in kinds.items():
        perdure.learn(tmp_path / name, data, new=True, recipe="lda", input_column="x")
        assert state(tmp_path / name) == state(tmp_path / "arrays")


def test_each_verb_takes_its_own_split_and_the_class_labels_names(tmp_path):
    splits = datasets.DatasetDict(train=intents("ab"), test=intents("a", seed=1))
    result = perdure.learn(tmp_path / "model", splits, holdout=splits, **TEXTS)
    assert (result.new_classes, result.verdict.summary.overall.n) == (["a", "b"], 6 + 9)
    assert {name: each.n for name, each in perdure.evaluate(tmp_path / "model", splits).per_class.items()} == {"a": 9}
    answers = perdure.predict(tmp_path / "model", splits["test"])
    assert [(answer.input, answer.label) for answer in answers] == [(text, "a") for text in splits["test"]["text"]]
    with pytest.raises(PerdureError, match=r"Pass one, as in data\['train'\]"):
        perdure.predict(tmp_path / "model", splits)


def test_selected_and_streamed_rows_keep_their_order_and_names():
    chosen = intents("ab").select([10, 0, 11])
    assert labels_of(chosen) == labels_of(chosen.to_iterable_dataset()) == ["b", "a", "b"]
    assert labels_of(datasets.Dataset.from_dict({"text": ["x", "y"], "label": [0, -1]}).cast(chosen.features)) == [
        "z",
        None,
    ]


def test_a_column_of_images_or_of_their_files_gives_the_model_that_the_folder_gives(tmp_path):
    perdure.learn(tmp_path / "folder", folder(tmp_path / "data", "ab", 6), **IMAGES)
    files, labels = sorted(map(str, tmp_path.glob("data/*/*"))), list("aaaaaabbbbbb")
    paths = datasets.Dataset.from_dict({"image": files, "label": labels})
    held = datasets.Dataset.from_dict({"image": [*pictures("a", 6), *pictures("b", 6)], "label": labels})
    for name, data in {"paths": paths, "cast": paths.cast_column("image", datasets.Image()), "held": held}.items():
        perdure.learn(tmp_path / name, data, **IMAGES)
        assert state(tmp_path / name) == state(tmp_path / "folder")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: DataLoader(TensorDataset(torch.ones(2, 3))), "Pass its `dataset`"),
        (lambda: TensorDataset(torch.ones(2, 3)), "have no labels"),
        (lambda: TensorDataset(-torch.ones(2, 3, 8, 8), torch.arange(2)), "do not normalise"),
        (lambda: Once((1 / 0, "a") for _ in "a"), "ZeroDivisionError"),
        (lambda: Once([("a text", "a"), (np.ones(3), "b")]), "mix texts"),
        (lambda: Once([]), "holds no examples"),
        (lambda: intents("a").select([]), "holds no examples"),
        (lambda: datasets.DatasetDict(dev=intents("a")), "none called 'train'"),
        (lambda: intents("a").rename_column("label", "topic"), "has the columns 'text', 'topic'"),
    ],
)
def test_a_data_set_that_cannot_be_read_is_refused_with_its_cause(make, message):
    with pytest.raises(PerdureError, match=message):
        labels_of(make())
