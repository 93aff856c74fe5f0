"""The ImageNet family. An image's shade tells its class."""

import shutil

import numpy as np
import pytest
from published.layouts import plain, put
from scipy.io import savemat

from perdure.datasets.catalogue import load
from perdure.datasets.synsets import ilsvrc_synsets, readable
from perdure.errors import PerdureError

SYNSETS = ["n01440764", "n01443537", "n01484850"]
NAMES = ("tench", "goldfish", "great white shark")
VAL = [2, 0, 1, 0]


def tiny(folder):
    put(folder / "wnids.txt", "\n".join(reversed(SYNSETS)))
    for label, synset in enumerate(SYNSETS):
        put(folder / "train" / synset / f"{synset}_boxes.txt", "")
        for channels in (1, 3):
            plain(folder / "train" / synset / "images" / f"{synset}_{channels}.JPEG", 80 * label, channels=channels)
    for number, label in enumerate(VAL):
        plain(folder / "val" / "images" / f"val_{number}.JPEG", 80 * label)
    rows = [f"val_{number}.JPEG\t{SYNSETS[label]}\t0\t32\t44\t62\n" for number, label in enumerate(VAL)]
    return put(folder / "val" / "val_annotations.txt", "".join(rows))


def mini(folder, layout):
    """Twelve images a class; the last two are a little lighter."""
    for label, (synset, split) in enumerate(zip(SYNSETS, ("test", "train", "val"), strict=True)):
        names = [f"{synset}{number:08}.jpg" for number in range(12)]
        for number, name in enumerate(names):
            held = "test" if number > 9 else "train"
            inner = {"lists": "images", "flat": synset, "by class": f"{split}/{synset}"}.get(layout, f"{held}/{synset}")
            plain(folder / inner / name, 80 * label + 8 * (number > 9), (90, 120))
        if layout == "lists":
            put(folder / f"{split}.csv", "filename,label\n" + "".join(f"{name},{synset}\n" for name in names[::-1]))


def ilsvrc(folder, synsets=SYNSETS, flat=False):
    for synset in synsets:
        put(folder / "train" / synset / f"{synset}_1.JPEG", b"")
        if not flat:
            put(folder / "val" / synset / "a.JPEG", b"")
    for number in range(len(VAL) * flat):
        put(folder / "val" / f"ILSVRC2012_val_{number + 1:08}.JPEG", b"")


def assert_flat_labels(dataset):
    assert dataset.classes == NAMES
    found = {
        int(path.stem[-8:]) - 1: label for path, label in zip(dataset.test.images, dataset.test.labels, strict=True)
    }
    assert found == dict(enumerate(VAL))


def test_tiny_imagenet_tests_on_its_val_folder(tmp_path):
    tiny(tmp_path / "tiny-imagenet-200")
    dataset = load("tiny-imagenet", tmp_path)
    assert dataset.classes == NAMES
    for split, count in ((dataset.train, 6), (dataset.test, 4)):
        assert split.images.shape == (count, 64, 64, 3)
        np.testing.assert_array_equal(split.images.mean((1, 2, 3)), 80 * split.labels)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: text.index("val_3")], "no label .* 'val_3'"),
        (lambda text: text[: text.index("val_3") + 14], "line 4"),
        (lambda text: text.replace("val_3", "val_9"), "val_9.JPEG is listed"),
    ],
)
def test_labels_and_images_must_agree(tmp_path, change, message):
    labels = tiny(tmp_path)
    labels.write_text(change(labels.read_text()))
    with pytest.raises(PerdureError, match=message):
        load("tiny-imagenet", tmp_path)


def test_a_damaged_image_is_named(tmp_path):
    tiny(tmp_path)
    put(tmp_path / "val" / "images" / "val_1.JPEG", b"not an image")
    with pytest.raises(PerdureError, match=r"val_1\.JPEG: the file is damaged"):
        load("tiny-imagenet", tmp_path)


@pytest.mark.parametrize("layout", ["lists", "flat", "by class", "by image"])
def test_mini_imagenet_tests_on_the_last_sixth_of_each_class(tmp_path, layout):
    mini(tmp_path / "mini-imagenet", layout)
    dataset = load("mini-imagenet", tmp_path)
    assert dataset.classes == NAMES
    for split, count, lighter in ((dataset.train, 30, 0), (dataset.test, 6, 8)):
        assert split.images.shape == (count, 84, 84, 3)
        np.testing.assert_array_equal(split.images.mean((1, 2, 3)), 80 * split.labels + lighter)


def test_imagenet100_is_the_first_hundred_synsets(tmp_path):
    ilsvrc(tmp_path / "imagenet", ilsvrc_synsets()[:103])
    dataset = load("imagenet100", tmp_path)
    assert len(dataset.classes) == 100
    for split in (dataset.train, dataset.test):
        assert (split.images[-1].parent.name, split.labels[-1]) == ("n01855672", 99)
    with pytest.raises(PerdureError, match="incomplete copy"):
        load("imagenet1000", tmp_path)
    with pytest.raises(PerdureError, match="103 classes"):
        load("mini-imagenet", (tmp_path / "imagenet").rename(tmp_path / "photos"))


def test_another_hundred_is_refused(tmp_path):
    ilsvrc(tmp_path, ilsvrc_synsets()[::10])
    with pytest.raises(PerdureError, match="another subset"):
        load("imagenet100", tmp_path)


@pytest.mark.parametrize("name", ["imagenet100", "imagenet1000", "mini-imagenet"])
def test_tiny_imagenet_is_not_taken_for_its_relatives(tmp_path, name):
    tiny(tmp_path)
    with pytest.raises(PerdureError, match="is not in"):
        load(name, tmp_path)


def test_kaggles_labels(tmp_path):
    ilsvrc(tmp_path / "ILSVRC" / "Data" / "CLS-LOC", flat=True)
    with pytest.raises(PerdureError, match="no labels lie beside it"):
        load("imagenet1000", tmp_path)
    rows = [
        f"ILSVRC2012_val_{n:08},{SYNSETS[label]} 1 2 3 4 {SYNSETS[label]} 5 6 7 8 \n" for n, label in enumerate(VAL, 1)
    ]
    put(tmp_path / "LOC_val_solution.csv", "ImageId,PredictionString\n" + "".join(reversed(rows)))
    assert_flat_labels(load("imagenet1000", tmp_path))


@pytest.mark.parametrize("packed", [False, True])
def test_the_devkits_numbers_go_through_its_own_table(tmp_path, packed):
    ilsvrc(tmp_path, flat=True)
    devkit, numbers = tmp_path / "ILSVRC2012_devkit_t12", [3, 1, 2]
    put(devkit / "data" / "ILSVRC2012_validation_ground_truth.txt", "".join(f"{numbers[label]}\n" for label in VAL))
    table = np.array(sorted(zip(numbers, SYNSETS, strict=True)), [("ILSVRC2012_ID", "O"), ("WNID", "O")])
    savemat(devkit / "data" / "meta.mat", {"synsets": table[:, None]})
    if packed:
        shutil.make_archive(devkit, "gztar", tmp_path, devkit.name)
        shutil.rmtree(devkit)
    assert_flat_labels(load("imagenet1000", tmp_path))


def test_all_thousand_names_differ():
    names = readable(ilsvrc_synsets())
    assert len(set(names)) == 1000
    assert "crane (n02012849)" in names
