"""list and describe: the recipes and backbones that can be named."""

import inspect
import json
import os
import textwrap
from itertools import groupby

from perdure.api.arguments import as_path
from perdure.methods import registry
from perdure.nets.backbones import DEFAULTS, SMALL
from perdure.settings import recipe as recipe_files
from perdure.settings.spec import General


def recipes() -> dict[str, str]:
    """Each recipe's name, and what it does in a line."""
    return {name: str(inspect.getdoc(method)).partition("\n")[0] for name, method in registry.METHODS.items()}


def backbones() -> dict[str, str]:
    """The default backbones and those that need no download, each with what it takes."""
    small = {name: f"For {kind}s, with no download and no pretraining." for name, kind in SMALL.items()}
    defaults = {name: f"The default for {kind}s." for kind, name in DEFAULTS.items()}
    return defaults | small | defaults


def describe(recipe: str | os.PathLike[str]) -> str:
    """A recipe with every setting explained, as TOML that can be saved, edited and used as a recipe."""
    as_path(recipe, "RECIPE")
    resolved = registry.resolve(recipe_files.read(recipe))
    about = str(inspect.getdoc(registry.find(resolved[General].method)))
    lines = [f"# {line}".rstrip() for line in about.splitlines()]
    values = resolved.values()
    for section, keys in groupby(values, key=lambda key: key.rpartition(".")[0]):
        lines += ["", f"[{section}]"] if section else [""]
        for key in keys:
            remark = f"{resolved.fields[key].description}{' Only with --new.' if resolved.is_fixed(key) else ''}"
            lines += textwrap.wrap(remark, 120, initial_indent="# ", subsequent_indent="# ")
            value = "unset" if values[key] is None else values[key]
            lines.append(f"{key.rpartition('.')[2]} = {json.dumps(value, ensure_ascii=False)}")
    return "\n".join(lines)
