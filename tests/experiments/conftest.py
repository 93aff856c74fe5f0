import pytest
from experiments.sets import write_fashion


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_fashion(tmp_path_factory.mktemp("data"))
