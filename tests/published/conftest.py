import urllib.request

import pytest

from perdure.datasets import catalogue


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty cache, no sets from the system, and no server but the test's own."""
    home = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(catalogue, "SYSTEM_FOLDER", home / "system")
    real = urllib.request.urlopen

    def local_only(url, **options):
        assert url.startswith("http://127.0.0.1:")
        return real(url, **options)

    monkeypatch.setattr(urllib.request, "urlopen", local_only)
    return home / "perdure" / "datasets"
