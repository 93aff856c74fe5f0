import pytest
from published.layouts import assert_holds, mnist, parquet, splits

from perdure.datasets.catalogue import load
from perdure.errors import PerdureError


@pytest.mark.parametrize("zipped", [True, False])
def test_each_set_is_found_among_the_others(tmp_path, zipped):
    digits = mnist(tmp_path / "MNIST" / "raw", zipped)
    clothes = mnist(tmp_path / "FashionMNIST" / "raw", zipped, seed=1)
    mnist(tmp_path / "KMNIST" / "raw", zipped, seed=2)
    assert_holds(load("mnist", tmp_path), digits)
    assert_holds(dataset := load("fashion-mnist", tmp_path), clothes)
    assert dataset.classes[9] == "Ankle boot"


@pytest.mark.parametrize(
    ("name", "folder"), [("mnist", "FashionMNIST/raw"), ("mnist", "kmnist"), ("fashion-mnist", "mnist")]
)
def test_a_folder_named_for_another_set_is_refused(tmp_path, name, folder):
    mnist(tmp_path / folder)
    with pytest.raises(PerdureError, match="name is that of another set"):
        load(name, tmp_path / folder)
    with pytest.raises(PerdureError, match="is not in"):
        load(name, tmp_path)


def test_the_first_labels_tell_the_sets_apart(tmp_path):
    mnist(tmp_path, first_labels=(9, 0, 0, 3, 0, 2, 7, 2, 5, 5))
    with pytest.raises(PerdureError, match="holds Fashion-MNIST, not MNIST"):
        load("mnist", tmp_path)


def test_parquet_is_told_by_its_class_names(tmp_path):
    written = parquet(tmp_path, splits((28, 28, 1), 10), "image", lambda y: {"label": (y, list("0123456789"))})
    assert_holds(load("mnist", tmp_path), written)
    with pytest.raises(PerdureError, match="is not Fashion-MNIST"):
        load("fashion-mnist", tmp_path)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_cut_file_is_named(tmp_path, zipped):
    mnist(tmp_path, zipped)
    for path in sorted(tmp_path.iterdir()):
        whole = path.read_bytes()
        for length in (0, 6, len(whole) - 1):
            path.write_bytes(whole[:length])
            with pytest.raises(PerdureError, match=f"{path.name} is truncated or damaged"):
                load("mnist", tmp_path)
        path.write_bytes(whole)
