import pytest
from api.journeys import teach

import perdure


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """At version 2 of 3. Tests change only copies of it."""
    model = tmp_path_factory.mktemp("store") / "model"
    for names in ("ab", "c", "d"):
        teach(model, names)
    perdure.rollback(model)
    return model
