import os
import re
import subprocess
import sys
import tomllib

from api.journeys import folder
from manual.pages import page

import perdure

PAGE = page("new-method.md")


def python(where, *words):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(where), os.environ.get("PYTHONPATH", "")])}
    return subprocess.run([sys.executable, *words], cwd=where, env=environment, capture_output=True, text=True)


def test_the_pages_method_is_short_and_works_from_python_and_as_a_plugin(tmp_path):
    method, script = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    assert len(method.splitlines()) < 40
    (tmp_path / "tether.py").write_text(method)
    folder(tmp_path / "shapes", "abcd", each=20)
    done = python(tmp_path, "-c", script)
    assert done.stdout.split() == ["1.0", "0.0"], done.stderr
    assert perdure.audit(tmp_path / "tethered").setup.settings["tether.strength"] == 10

    predict = ("-m", "perdure", "predict", "tethered", "shapes/b/00.png", "--task", "1")
    assert "There is no recipe 'tether'" in python(tmp_path, *predict).stderr
    [(group, entries)] = tomllib.loads(re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)[0])["project"][
        "entry-points"
    ].items()
    (installed := tmp_path / "tether-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: tether\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\ntether = {entries['tether']}\n")
    assert python(tmp_path, *predict).stdout.split()[1] == "b"
