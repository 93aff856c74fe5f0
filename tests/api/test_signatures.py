"""Editors, documentation tools and validators evaluate annotations."""

import inspect
import subprocess
import sys
import typing

import pytest

import perdure
from perdure import kit


@pytest.mark.parametrize("module", [perdure, kit])
def test_every_annotation_of_a_public_name_can_be_evaluated(module):
    public = [getattr(module, name) for name in module.__all__]
    classes = list(filter(inspect.isclass, public))
    functions = list(filter(inspect.isfunction, [*public, *(x for each in classes for x in vars(each).values())]))
    for each in classes:
        typing.get_type_hints(each)
    for function in functions:
        assert typing.get_type_hints(function).keys() <= {*inspect.signature(function).parameters, "return"}


def test_the_signatures_of_the_light_verbs_need_no_torch():
    code = "import inspect, sys, perdure\nfor name in sys.argv[1:]: inspect.signature(getattr(perdure, name))\n"
    verbs = ["audit", "classes", "compare", "log", "prune", "rename_class", "report", "rollback"]
    subprocess.run([sys.executable, "-c", f"{code}assert 'torch' not in sys.modules", *verbs], check=True)
