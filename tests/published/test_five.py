import numpy as np
import pytest
from published.layouts import cifar10, mnist, notmnist, put, svhn

from perdure.datasets.catalogue import load
from perdure.errors import PerdureError


@pytest.fixture
def written(tmp_path):
    notmnist(tmp_path / "notMNIST_small")
    return [
        cifar10(tmp_path / "cifar-10-batches-bin"),
        mnist(tmp_path / "mnist"),
        svhn(tmp_path / "svhn"),
        mnist(tmp_path / "fashion-mnist", seed=1),
    ]


def test_five_sets_become_five_groups_at_one_size(tmp_path, written):
    dataset = load("5-datasets", tmp_path)
    assert dataset.groups == tuple(tuple(range(first, first + 10)) for first in range(0, 50, 10))
    assert dataset.classes[::10] == (
        "CIFAR-10 airplane",
        "MNIST 0",
        "SVHN 0",
        "Fashion-MNIST T-shirt/top",
        "notMNIST A",
    )
    for group, parts in enumerate(written):
        for split, (images, labels) in zip((dataset.train, dataset.test), parts, strict=True):
            expected = np.zeros((len(images), 32, 32, 3), np.uint8)
            inner = slice(2, 30) if images.shape[1] == 28 else slice(None)
            expected[:, inner, inner] = images
            rows = split.labels // 10 == group
            np.testing.assert_array_equal(split.images[rows], expected, strict=True)
            np.testing.assert_array_equal(split.labels[rows], labels + 10 * group)
    assert dataset.train.images.flags.c_contiguous


def test_notmnist_skips_a_broken_file_and_tests_on_every_tenth(tmp_path, written, caplog):
    put(tmp_path / "notMNIST_small" / "B" / "00-broken.png", b"")
    dataset = load("5-datasets", tmp_path)
    assert dataset.test.images[dataset.test.labels == 41, 16, 16, 0].tolist() == [20, 30]
    assert dataset.train.images[dataset.train.labels == 41, 16, 16, 0].tolist() == list(range(21, 30))
    assert "00-broken.png" in caplog.text


def test_many_broken_files_are_a_bad_copy(tmp_path, written):
    for path in sorted((tmp_path / "notMNIST_small" / "C").iterdir())[:6]:
        path.write_bytes(b"")
    with pytest.raises(PerdureError, match="C holds damaged images"):
        load("5-datasets", tmp_path)


@pytest.mark.parametrize("length", [0, 100, 5000, -4])
def test_a_cut_matlab_file_is_named(tmp_path, written, length):
    path = tmp_path / "svhn" / "test_32x32.mat"
    path.write_bytes(path.read_bytes()[: length if length >= 0 else 2 * length])
    with pytest.raises(PerdureError, match=r"test_32x32\.mat is truncated or damaged"):
        load("5-datasets", tmp_path)


def test_loose_files_do_not_serve_as_both_mnists(tmp_path):
    for write in (cifar10, mnist, svhn, notmnist):
        write(tmp_path)
    with pytest.raises(PerdureError, match="cannot be both"):
        load("5-datasets", tmp_path)
