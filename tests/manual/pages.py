"""The manual's pages, and a reader who does what they say."""

import re
import shlex
from pathlib import Path

from api.journeys import run

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def commands(code):
    """The words of each perdure command, and the exit status that its comment gives."""
    for line in code.replace("\\\n", " ").splitlines():
        if line.startswith("perdure "):
            status = re.search(r"# exit status (\d+)$", line)
            yield shlex.split(line.partition(" > ")[0], comments=True)[1:], int(status[1]) if status else 0


def follow(name):
    """In the current folder. A TOML block is saved under the last name that the text gave."""
    text, names = page(name), {}
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            exec(block[2], names)
        elif block[1] == "toml":
            Path(re.findall(r"`(\S+\.toml)`", text[: block.start()])[-1]).write_text(block[2])
        elif block[1] == "sh":
            for words, status in commands(block[2]):
                ran = run(*words)
                assert ran.status == status, (words, ran.out, ran.err)
