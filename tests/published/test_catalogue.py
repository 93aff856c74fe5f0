"""Where sets are looked for, and when they are downloaded."""

import hashlib
import shutil
import subprocess
import sys
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from published.layouts import assert_holds, cifar10, mnist

from perdure.datasets import catalogue
from perdure.datasets.catalogue import NAMES, load
from perdure.datasets.downloads import Download, fetch
from perdure.errors import PerdureError


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path[1:]
        self.server.asked.append(name)
        if name not in self.server.files:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Type", "text/html" if name == "page" else "application/octet-stream")
        self.send_header("Content-Length", len(self.server.files[name]) + (name == "cut"))
        self.end_headers()
        return self.wfile.write(self.server.files[name])

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def offer(server, monkeypatch, name, folder):
    server.files = {path.name: path.read_bytes() for path in sorted(folder.iterdir()) if path.is_file()}
    downloads = tuple(Download(f"{server.url}/{n}", hashlib.md5(b).hexdigest()) for n, b in server.files.items())
    monkeypatch.setitem(catalogue._PUBLISHED, name, replace(catalogue._PUBLISHED[name], downloads=downloads))


def test_an_archive_is_downloaded_once(tmp_path, server, monkeypatch):
    written = cifar10(tmp_path / "loose" / "cifar-10-batches-py", "python")
    shutil.make_archive(tmp_path / "cifar-10-python", "gztar", tmp_path / "loose")
    offer(server, monkeypatch, "cifar10", tmp_path)
    for _ in range(2):
        assert_holds(load("cifar10", None), written)
    assert server.asked == ["cifar-10-python.tar.gz"]


def test_a_failed_download_goes_on_where_it_stopped(tmp_path, server, monkeypatch):
    written = mnist(tmp_path)
    offer(server, monkeypatch, "fashion-mnist", tmp_path)
    name, content = server.files.popitem()
    with pytest.raises(PerdureError, match=f"Could not download .*{name}"):
        load("fashion-mnist", None)
    server.files[name] = content
    assert_holds(load("fashion-mnist", None), written)
    assert server.asked == [*server.files, name]


@pytest.mark.parametrize(
    ("name", "md5", "message"), [("file", "0" * 32, "MD5"), ("cut", None, "4 of 5 bytes"), ("page", None, "web page")]
)
def test_a_bad_download_is_not_kept(tmp_path, server, name, md5, message):
    server.files[name] = b"data"
    with pytest.raises(PerdureError, match=message):
        fetch([Download(f"{server.url}/{name}", md5)], tmp_path)
    assert not list(tmp_path.iterdir())


def test_copies_in_the_cache_and_the_system_need_no_download(cache):
    clothes, digits = mnist(catalogue.SYSTEM_FOLDER / "fashion-mnist"), mnist(cache / "mnist", seed=1)
    assert_holds(load("fashion-mnist", None), clothes)
    assert_holds(load("mnist", None), digits)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("inner", [".", "mistyped"])
def test_a_given_folder_never_leads_to_a_download(tmp_path, cache, name, inner):
    with pytest.raises(PerdureError, match=r"Looked for .* Get it from http"):
        load(name, tmp_path / inner)
    assert not cache.exists()


@pytest.mark.parametrize("name", ["mini-imagenet", "imagenet100", "imagenet1000"])
def test_imagenet_is_never_downloaded(name):
    with pytest.raises(PerdureError, match="no automatic download"):
        load(name, None)


def test_a_mistyped_name_gets_a_suggestion():
    with pytest.raises(PerdureError, match="Did you mean 'cifar100'"):
        load("cifar-100", None)


def test_a_partial_set_is_pointed_out(tmp_path, caplog):
    mnist(tmp_path)
    load("mnist", tmp_path)
    assert "20 training and 10 test images. The published MNIST has 10 classes, 60,000" in caplog.text


def test_loading_needs_no_torch():
    code = "import sys, perdure.datasets.catalogue; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
