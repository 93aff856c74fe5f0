import errno
import os

import pytest
from api.processes import disk_full, failing

from perdure import PerdureError
from perdure.files import atomic


@pytest.mark.parametrize("number", range(3))
def test_a_failed_write_leaves_only_the_old_file(tmp_path, number):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    message = "Could not save it: No space left on device"
    with pytest.raises(PerdureError, match=message), atomic.explained("save it"), failing(number, disk_full):
        atomic.write(path, b"new")
    assert {each.name: each.read_bytes() for each in tmp_path.iterdir()} == {"file": b"old"}


def test_a_disk_that_cannot_sync_folders_is_still_usable_and_a_failing_one_is_not(tmp_path, monkeypatch):
    codes = [errno.EINVAL, errno.EIO]

    def fsync(handle):
        raise OSError(codes.pop(0), "refused")

    monkeypatch.setattr(os, "fsync", fsync)
    atomic.sync(tmp_path)
    with pytest.raises(OSError) as raised:
        atomic.sync(tmp_path)
    assert raised.value.errno == errno.EIO
