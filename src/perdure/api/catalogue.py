"""list and describe: the recipes and backbones that can be named."""

import inspect
import json
import os
import textwrap
from itertools import groupby

from perdure.api.arguments import as_path
from perdure.methods import registry
from perdure.methods.registry import register as register
from perdure.nets.backbones import DEFAULTS, SMALL
from perdure.settings import recipe as recipe_files
from perdure.settings.spec import General


def recipes() -> dict[str, str]:
    """Each recipe's name, and what it does in a line."""
    registry.load_plugins()
    kinds = registry.METHODS | {f"+{name}": kind for name, kind in registry.WRAPPERS.items()}
    return {name: str(inspect.getdoc(kind)).partition("\n")[0] for name, kind in kinds.items()}


def backbones() -> dict[str, str]:
    """The default backbones and those that need no download, each with what it takes."""
    small = {name: f"For {kind}s, with no download and no pretraining." for name, kind in SMALL.items()}
    defaults = {name: f"The default for {kind}s." for kind, name in DEFAULTS.items()}
    return defaults | small | defaults


def describe(recipe: str | os.PathLike[str]) -> str:
    """A recipe with every setting explained, as TOML that can be saved, edited and used as a recipe."""
    as_path(recipe, "RECIPE")
    resolved = registry.resolve(recipe_files.read(recipe))
    name = resolved[General].method
    about = "\n\n".join(str(inspect.getdoc(kind)) for kind in (registry.find(name), *registry.wrappers(name).values()))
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
