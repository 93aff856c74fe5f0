import os
import shutil
import subprocess
import sys

import pytest
from api.journeys import run

from perdure.methods.registry import METHODS, WRAPPERS


def offered(monkeypatch, line):
    monkeypatch.setenv("_PERDURE_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"perdure {line}")
    monkeypatch.setenv("COMP_CWORD", str(len(line.split(" "))))
    return run().out.split()


def test_every_built_in_recipe_is_offered(monkeypatch):
    built_in = [name for name, method in METHODS.items() if method.__module__.startswith("perdure.")]
    assert sorted(offered(monkeypatch, "describe ")) == sorted(built_in), "Update RECIPES in cli/completion.py."
    assert offered(monkeypatch, "describe er+") == [f"er+{name}" for name in WRAPPERS]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ro", "rollback"),
        ("learn model data --hol", "--holdout"),
        ("learn model data --recipe class-", "class-means"),
        ("run der+", "der++"),
        ("run der+++w", "der+++weighted"),
        ("run gpm+be", "gpm+became"),
        ("run ./", ""),
        ("predict model ", ""),
    ],
)
def test_words_are_completed_and_paths_are_left_to_the_shell(monkeypatch, line, words):
    assert offered(monkeypatch, line) == words.split()


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_the_script_completes_a_recipe_in_bash_without_torch(tmp_path):
    (tmp_path / "perdure").write_text(f'#!/bin/sh\nexec "{sys.executable}" -X importtime -m perdure "$@"\n')
    (tmp_path / "perdure").chmod(0o755)
    lines = [
        'eval "$(perdure --show-completion)"',
        "COMP_WORDS=(perdure run ica) COMP_CWORD=2",
        "_perdure_completion perdure",
        'echo "${COMPREPLY[@]}"',
    ]
    environment = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    ran = subprocess.run(["bash", "-c", "\n".join(lines)], capture_output=True, text=True, env=environment)
    assert ran.stdout == "icarl\n"
    assert "typer" in ran.stderr and "torch" not in ran.stderr
