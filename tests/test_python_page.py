import re
from pathlib import Path

import perdure

PAGE = Path(__file__).parents[1] / "docs" / "python.md"


def test_the_examples_run_in_order_and_their_assertions_hold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)), {})
    assert (perdure.log("digits").current, len(perdure.classes("own"))) == (1, 10)


def test_every_public_name_exists_and_is_on_the_page():
    assert [name for name in perdure.__all__ if getattr(perdure, name).__name__ not in PAGE.read_text()] == []
