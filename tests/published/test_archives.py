import io
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from published.layouts import assert_holds, cifar10, mnist

from perdure.datasets.archives import unpacked
from perdure.datasets.catalogue import load
from perdure.errors import PerdureError


def packed(tmp_path, kind):
    written = cifar10(tmp_path / "loose" / "cifar-10-batches-py", "python")
    return Path(shutil.make_archive(tmp_path / "cifar-10-python", kind, tmp_path / "loose")), written


@pytest.mark.parametrize("kind", ["gztar", "tar", "zip"])
def test_an_archive_is_unpacked_once(tmp_path, kind, caplog):
    archive, written = packed(tmp_path, kind)
    assert_holds(load("cifar10", archive), written)
    assert_holds(load("cifar10", tmp_path), written)
    assert caplog.text.count("Unpacking") == 1


def test_a_replaced_archive_is_read_anew(tmp_path):
    for seed in (0, 1):
        written = mnist(tmp_path / "loose" / "digits", seed=seed)
        assert_holds(load("mnist", Path(shutil.make_archive(tmp_path / "a", "zip", tmp_path / "loose"))), written)


@pytest.mark.parametrize("kind", ["gztar", "zip"])
@pytest.mark.parametrize(
    "harm", [lambda b: b"", lambda b: b[:-4], lambda b: b[:9000], lambda b: b[:9000] + b"xx" + b[9002:]]
)
def test_a_damaged_archive_is_named_and_leaves_nothing(tmp_path, cache, kind, harm):
    archive, _ = packed(tmp_path, kind)
    archive.write_bytes(harm(archive.read_bytes()))
    with pytest.raises(PerdureError, match=f"{archive.name} is truncated or damaged"):
        load("cifar10", archive)
    assert not list((cache / "unpacked").iterdir())


@pytest.mark.parametrize("name", ["../outside", "a/../../outside", "..\\outside", "{}/outside"])
def test_a_name_outside_the_archive_is_refused(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(name.format(tmp_path), "text")
    with pytest.raises(PerdureError, match="points outside"):
        unpacked(tmp_path / "a.zip")


def test_links_are_not_unpacked(tmp_path):
    link = tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("link/file"), io.BytesIO())
    assert not (unpacked(tmp_path / "a.tar") / "link").is_symlink()
    assert not (tmp_path / "file").exists()
