import inspect

from manual.pages import follow, page

import perdure


def test_the_examples_run_in_order_and_their_assertions_hold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("python.md")
    assert (perdure.log("digits").current, len(perdure.classes("own"))) == (1, 10)


def test_every_public_name_exists_and_is_on_the_page():
    assert [name for name in perdure.__all__ if getattr(perdure, name).__name__ not in page("python.md")] == []


def test_every_verb_is_shown_with_its_parameters():
    text = page("python.md")
    shared = text.partition("## Shared parameters")[2].partition("\n## ")[0].splitlines()
    for name in (name for name in perdure.__all__ if name.islower()):
        shown = text.partition(f"`{name}(")[2].partition(")`")[0]
        shown += "".join(row.split("|")[1] for row in shared if row.startswith("|") and f"`{name}`" in row)
        signature = inspect.signature(getattr(perdure, name))
        assert [each for each in signature.parameters if each not in shown] == [], name
