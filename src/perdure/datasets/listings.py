"""The text files that list a set's classes and labels."""

from pathlib import Path

from perdure.data.encoding import read_text
from perdure.files.atomic import explained


def lines(path: Path) -> dict[int, str]:
    """The lines that are not blank, stripped, by their numbers."""
    with explained(f"read {path}", "Check its permissions."):
        text, _ = read_text(path)
    return {number: line.strip() for number, line in enumerate(text.split("\n"), 1) if line.strip()}
