import pytest
import torch


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """On a busy machine, threads that wait for each other make hundreds of tiny updates many times slower."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    yield
    torch.set_num_threads(before)
