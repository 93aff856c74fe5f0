"""The settings that a recipe has on a published data set, from the TOML files in this folder.

Each layer applies where all of its conditions hold, and overrides those before it. A recipe takes only the keys that it
has.
"""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

from perdure.auditing.runs import Preset
from perdure.scenarios.spec import OWN_DATA, Benchmark
from perdure.settings.recipe import flattened

FILES = ("general", "projection", "large-first", "merging", "bayesian", "permuted")


@cache
def _file() -> dict[str, Any]:
    """All the files as one."""
    each = [tomllib.loads((files(__name__) / f"{name}.toml").read_text(encoding="utf-8")) for name in FILES]
    return {
        "families": {name: members for file in each for name, members in file.get("families", {}).items()},
        "layer": [layer for file in each for layer in file.get("layer", [])],
    }


def values(preset: Preset, names: list[str], frozen: bool, benchmark: Benchmark) -> dict[str, Any]:
    """The settings of every layer whose conditions all hold. A later layer overrides an earlier one.

    `names` are the host's and its wrappers'.
    """
    if benchmark.dataset == OWN_DATA:
        return {}
    cut = "permuted" if benchmark.permuted else "large-first" if benchmark.first else "equal"
    if benchmark.steps is None:
        cut = "own"
    families = [family for family, members in _file()["families"].items() if {names[0], "+".join(names)} & {*members}]
    facts = {
        "preset": preset,
        "method": names[0],
        "family": next(iter(families), None),
        "became": "became" in names,
        "frozen": frozen,
        "dataset": benchmark.dataset,
        "cut": cut,
        "steps": benchmark.steps,
    }
    found: dict[str, Any] = {}
    for layer in _file()["layer"]:
        if all(
            facts[fact] in (wanted if isinstance(wanted, list) else [wanted]) for fact, wanted in layer["if"].items()
        ):
            found |= flattened({key: value for key, value in layer.items() if key != "if"})
    return found
