"""The main job, in the current folder, with whichever perdure this Python imports. It needs nothing from the tests."""

import contextlib
import io
import json
import sys
from importlib.metadata import entry_points
from pathlib import Path

from PIL import Image

import perdure


def command(*words):
    sys.argv, printed = ["perdure", *words], io.StringIO()
    with contextlib.redirect_stdout(printed):
        try:
            entry_points(group="console_scripts")["perdure"].load()()
        except SystemExit as stop:
            assert not stop.code, words
    return printed.getvalue()


def photos(folder, *colours):
    for colour in colours:
        Path(folder, colour).mkdir(parents=True, exist_ok=True)
        for number in range(12):
            image = Image.new("RGB", (16, 16), colour)
            image.putpixel((number, number), (255, 255, 255))
            image.save(Path(folder, colour, f"{number}.png"))
    return folder


def label(path):
    return json.loads(command("predict", "shop", path, "--json"))["label"]


if __name__ == "__main__":
    small = ("--recipe", "lda", "--set", "backbone=small-cnn")
    command("learn", "shop", photos("january", "red", "green"), "--new", *small)
    command("learn", "shop", photos("february", "blue"), "--skip-bad")
    assert (label("january/red/0.png"), label("february/blue/0.png")) == ("red", "blue")
    command("report", "shop", "-o", "shop.html")
    command("rollback", "shop")
    assert command("classes", "shop").split() == ["green", "red"]
    command("run", "lda", "data-2", "--data", "january", "--out", "run", *small[2:])
    command("report", "run", "-o", "run.html")
    assert all("<svg" in Path(page).read_text(encoding="utf-8") for page in ("shop.html", "run.html"))
    print(perdure.__file__)
