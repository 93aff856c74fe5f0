"""The manual names all that the product has, and nothing that it lacks."""

import re

import pytest
import typer
from manual.pages import BLOCK, ROOT, commands, page

from perdure.cli.commands import app
from perdure.methods.registry import METHODS, WRAPPERS

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
COMMANDS = typer.main.get_command(app).commands


def prose(path):
    return BLOCK.sub("", path.read_text(encoding="utf-8"))


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", COMMANDS)
def test_each_option_of_a_command_is_in_the_reference(name):
    text = page("commands.md")
    own = text.partition(f"\n## {name}\n")[2].partition("\n## ")[0]
    rows = [row for row in text.splitlines() if row.startswith("|") and re.search(f"`(perdure )?{name}[` ]", row)]
    options = [option for each in COMMANDS[name].params for option in each.opts if option.startswith("--")]
    assert f"`perdure {name}" in text
    assert [option for option in options if not re.search(f"{option}[^\\w-]", own + "\n".join(rows))] == []


def test_every_command_that_a_page_shows_would_be_understood():
    for path in PAGES:
        for _, code in BLOCK.findall(path.read_text(encoding="utf-8")):
            for (name, *words), _ in commands(code):
                COMMANDS[name].make_context(f"{path.name}: {name}", words)


def test_every_method_has_a_row_in_the_table():
    named = " ".join(row.split("|")[1] for row in page("methods.md").splitlines() if row.startswith("| "))
    assert {*re.findall(r"`(.*?)`", named)} == {*METHODS, *(f"+{name}" for name in WRAPPERS)}


def test_every_link_leads_to_a_page_and_a_heading():
    broken = []
    for path in PAGES:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(path)):
            target = path.parent / name if name else path
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{path.name}: {name}#{anchor}")
    assert broken == []


def test_the_index_lists_every_page():
    pages = {path.name for path in ROOT.glob("docs/*.md")} - {"README.md"}
    assert [name for name in pages if f"({name})" not in page("README.md")] == []
