import shutil

import pytest
from published.layouts import FINE, TEN, assert_holds, cifar10, cifar100, parquet, put, splits

from perdure.datasets import cache as caching
from perdure.datasets import shards
from perdure.datasets.catalogue import load
from perdure.errors import PerdureError

VERSIONS = ["binary", "python", "python by column", "parquet"]


@pytest.mark.parametrize("version", VERSIONS)
def test_every_version_gives_the_pixels_that_were_written(tmp_path, version):
    ten, hundred = cifar10(tmp_path / "cifar-10", version), cifar100(tmp_path / "cifar-100", version)
    assert_holds(dataset := load("cifar10", tmp_path), ten)
    assert dataset.classes == tuple(TEN)
    assert_holds(dataset := load("cifar100", tmp_path), hundred)
    assert dataset.classes == tuple(FINE)
    assert dataset.groups == tuple(tuple(range(group, 100, 20)) for group in range(20))


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(("write", "name"), [(cifar10, "cifar100"), (cifar100, "cifar10")])
def test_one_cifar_is_not_taken_for_the_other(tmp_path, version, write, name):
    write(tmp_path, version)
    with pytest.raises(PerdureError, match=r"is not in .* Looked for .* Get it from https"):
        load(name, tmp_path)


def test_another_set_with_the_same_columns_is_refused(tmp_path):
    parquet(tmp_path, splits((32, 32, 3), 10), "img", lambda labels: {"label": (labels, list("0123456789"))})
    with pytest.raises(PerdureError, match="is not CIFAR-10"):
        load("cifar10", tmp_path)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_cut_or_missing_file_is_named(tmp_path, version):
    cifar100(tmp_path, version)
    for path in sorted(tmp_path.iterdir()):
        whole = path.read_bytes()
        for length in (0, len(whole) // 3 + 1):
            path.write_bytes(whole[:length])
            with pytest.raises(PerdureError, match=path.name):
                load("cifar100", tmp_path)
        path.unlink()
        with pytest.raises(PerdureError, match="whole data set"):
            load("cifar100", tmp_path)
        path.write_bytes(whole)


def test_a_label_past_the_classes_is_refused(tmp_path):
    cifar10(tmp_path)
    put(tmp_path / "test_batch.bin", bytes([10]) + bytes(3072))
    with pytest.raises(PerdureError, match=r"test_batch\.bin .* example 1 is none of the 10 classes"):
        load("cifar10", tmp_path)


def test_the_python_version_runs_nothing(tmp_path):
    cifar10(tmp_path, "python")
    put(tmp_path / "test_batch", f"cos\nmkdir\n(V{tmp_path / 'made'}\ntR.")
    with pytest.raises(PerdureError, match="test_batch"):
        load("cifar10", tmp_path)
    assert not (tmp_path / "made").exists()


def test_decoded_shards_are_kept_by_content(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(caching, "LEAST_BYTES", 0)
    written = cifar10(tmp_path, "parquet")
    load("cifar10", tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(shards, "stacked", None)
        assert_holds(load("cifar10", tmp_path), written)
    for path in (cache / "decoded").iterdir():
        path.write_bytes(path.read_bytes()[:500])
    assert_holds(load("cifar10", tmp_path), written)
    other = parquet(tmp_path, splits((32, 32, 3), 10, seed=1), "img", lambda labels: {"label": (labels, TEN)})
    assert_holds(load("cifar10", tmp_path), other)
    shutil.rmtree(cache)
    put(cache, "a file in the cache's way")
    assert_holds(load("cifar10", tmp_path), other)
