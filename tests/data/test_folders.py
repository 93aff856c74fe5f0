from pathlib import Path

import pytest

from perdure.data.read import read_inputs, read_labelled
from perdure.errors import PerdureError


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """Makes files under `set`; a name that ends in a slash is a folder, and a table holds its own name."""
    monkeypatch.chdir(tmp_path)

    def make(*names):
        for name in names:
            path = Path("set", name)
            (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
            if not name.endswith("/"):
                path.write_text(f"text,label\n{name},x\n", "utf-8")
        return "set"

    return make


def names(source):
    found = [record.name.removeprefix("set/") for record in source.records()]
    assert len(found) == source.count
    return found


def test_each_subfolder_is_a_class_at_any_depth(tree):
    source = read_labelled(tree("dog/b.png", "dog/2024/a.heic", "007/X.JPG"), split="train")
    assert (source.kind, source.classes, source.notes) == ("image", ("007", "dog"), ())
    assert [(record.content, record.label) for record in source.records()] == [
        (Path("set/007/X.JPG"), "007"),
        (Path("set/dog/b.png"), "dog"),
        (Path("set/dog/2024/a.heic"), "dog"),
    ]


def test_clutter_is_ignored_without_a_word(tree):
    clutter = [".DS_Store", "cat/Thumbs.db", "cat/._X.jpg", "__MACOSX/cat/X.jpg", "cat/.ipynb_checkpoints/X.jpg"]
    root = tree("cat/X.JPG", ".ipynb_checkpoints/a.png", *clutter)
    for source in read_labelled(root, split="train"), read_inputs(root, kind="image"):
        assert (names(source), source.notes) == (["cat/X.JPG"], ())


def test_what_is_left_out_is_named(tree):
    source = read_labelled(tree("cat/a.jpg", "cat/a.xmp", "dog/", "stray.jpg", "notes.csv"), split="train")
    assert source.classes == ("cat",)
    assert source.notes == (
        "Ignored class folders that hold no images: 'dog'.",
        "Ignored files that are not images: 'set/cat/a.xmp'.",
        "Ignored files that lie beside the class folders, in no class: 'set/notes.csv', 'set/stray.jpg'.",
    )


def test_a_folder_one_level_too_high_is_pointed_out(tree):
    source = read_labelled(tree("photos/cat/a.jpg", "photos/dog/b.jpg"), split="train")
    assert "as the one class 'photos'" in source.notes[0]


def test_unicode_form_and_outer_spaces_make_no_new_class(tree):
    source = read_labelled(tree("café/a.jpg", "cafe\u0301/b.jpg", " café/c.jpg"), split="train")
    assert (source.classes, source.count) == (("café",), 3)


def test_a_link_back_up_is_not_followed_and_a_broken_one_is_kept_to_be_reported(tree):
    root = tree("cat/a.jpg", "dog/b.jpg")
    Path("set/cat/up").symlink_to("..")
    Path("set/cat/gone.jpg").symlink_to("nowhere")
    assert names(read_labelled(root, split="train")) == ["cat/a.jpg", "cat/gone.jpg", "dog/b.jpg"]


@pytest.mark.parametrize(
    ("train", "test", "others"),
    [
        (["train/cat/a.jpg"], ["test/cat/b.jpg"], ["val/cat/c.jpg"]),
        (["Training/cat/a.jpg"], ["Testing/cat/b.jpg"], []),
        (["train.csv"], ["test.csv"], ["dev.csv", "test_results.csv"]),
        (["shop_train.csv"], ["shop_test.csv"], []),
        (["train/part-2.csv", "train/part-10.csv"], ["test/part-1.csv"], []),
        (["data/train-0-of-2.csv", "data/train-1-of-2.csv"], ["data/test-0-of-1.csv"], ["README.md"]),
        (["train/cat/a.jpg"], ["test.csv"], ["test/b.jpg"]),
    ],
)
def test_only_the_wanted_split_is_read_and_a_note_says_so(tree, train, test, others):
    root = tree(*train, *test, *others)
    for split, expected in ("train", train), ("test", test):
        source = read_labelled(root, split=split)
        assert names(source) == expected
        assert source.notes[0].startswith(f"Read only the '{split}' split")


@pytest.mark.parametrize("classes", [("bus", "train"), ("train",), ("bus", "test", "train")])
def test_a_class_called_train_is_not_a_split(tree, classes):
    assert read_labelled(tree(*(f"{name}/a.jpg" for name in classes)), split="train").classes == classes


def test_a_table_beside_its_images_folder_is_the_data(tree):
    assert names(read_labelled(tree("labels.csv", "images/a.jpg"), split="train")) == ["labels.csv"]


def test_a_missing_shard_is_noted(tree):
    source = read_labelled(tree("train-0-of-3.csv", "train-2-of-3.csv"), split="train")
    assert "there are 3 shards, but it holds 2" in source.notes[1]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a.jpg"], "set holds images but no class folders"),
        (["cat/"], "set holds no examples"),
        (["cat/a.pdf"], r"holds only 'set/cat/a\.pdf'"),
        (["Cat/a.jpg", "cat /b.jpg"], "'Cat' and 'cat' differ only in letter case"),
        ([" /a.jpg"], "class folder 'set/ ' is blank"),
        (["test.csv"], r"set has no 'train' split, only 'test\.csv'"),
        (["a.csv", "b.csv"], r"several tables: 'a\.csv', 'b\.csv'"),
    ],
)
def test_a_folder_that_cannot_be_learned_says_why(tree, files, message):
    with pytest.raises(PerdureError, match=message):
        read_labelled(tree(*files), split="train")
