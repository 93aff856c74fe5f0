import csv
import gc
from pathlib import Path

import pytest
from manual.pages import follow

import perdure


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_catalogue_goes_as_its_tutorial_says():
    follow("tutorial-catalogue.md")
    assert {"nought", "seven", "zero", "nine"} & {*perdure.classes("shop")} == {"nought", "seven"}
    actions = [event.action for event in perdure.log("shop").events]
    assert actions == ["accepted", "accepted", "refused", *["accepted"] * 3, "rolled back", "accepted"]
    assert perdure.evaluate("shop", "labelled").accuracy > 0.9
    marks = [row["unknown"] for row in csv.DictReader(Path("answers.csv").read_text("utf-8-sig").splitlines())]
    assert [mark.lower() for mark in marks].count("true") > len(marks) / 3


def test_the_experiment_goes_as_its_tutorial_says(monkeypatch):
    monkeypatch.setattr(gc, "collect", lambda: 0)  # after each run of a grid, it would take longer than the run
    follow("tutorial-research.md")
    assert perdure.audit("bounded").setup.method == "er+bound"
    assert all("finetune" in Path(f"study.{suffix}").read_text("utf-8") for suffix in ("html", "tex"))
