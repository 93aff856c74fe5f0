"""A grid's TOML file, and the runs that it crosses."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictInt, ValidationError

from perdure.auditing.runs import Preset, Scenario
from perdure.errors import PerdureError, listing, suggestion
from perdure.experiments.experiment import Experiment, prepare, resolve, unresolved
from perdure.scenarios.pool import Pool
from perdure.scenarios.spec import Benchmark, parse
from perdure.settings import recipe as recipes
from perdure.settings.recipe import Recipe
from perdure.settings.spec import Spec

MOST_RUNS = 10_000
LONGEST_NAME = 120
type Several[T] = Annotated[list[T], Field(min_length=1), BeforeValidator(lambda x: x if isinstance(x, list) else [x])]


class Entry(Spec):
    """A recipe with settings of its own."""

    recipe: str
    set: dict[str, Any] = Field(default_factory=dict)
    vary: dict[str, Any] = Field(default_factory=dict)


class GridFile(Spec):
    benchmarks: Several[str]
    recipes: Several[Annotated[Entry, BeforeValidator(lambda x: {"recipe": x} if isinstance(x, str) else x)]]
    scenarios: Several[Scenario | None] = Field(default_factory=lambda: [None])  # type: ignore[arg-type]
    preset: Preset = "reduced"
    seeds: Several[StrictInt] = Field(default_factory=lambda: [0])
    orders: Several[StrictInt | None] = Field(default_factory=lambda: [None])  # type: ignore[arg-type]
    set: dict[str, Any] = Field(default_factory=dict)
    vary: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class Cell:
    variant: str
    """A name for the folder of the runs that have this recipe."""
    recipe: Recipe
    benchmark: Benchmark
    scenario: Scenario | None
    preset: Preset

    def prepared(self, pools: Callable[[str], Pool]) -> Experiment:
        return prepare(self.recipe, self.benchmark, self.scenario, self.preset, pools)


def cells(path: Path) -> list[Cell]:
    """Seeds change slowest, so that a grid that is stopped early still has whole pairs."""
    grid = _read(path)
    variants = list(_variants(grid, path))
    axes: tuple[list[Any], ...] = (grid.seeds, grid.orders, grid.benchmarks, grid.scenarios, variants)
    _check_size(prod(map(len, axes)), path)
    found = []
    for seed, order, name, scenario, (variant, values) in product(*axes):
        values = values | {"seed": seed} | ({} if order is None else {"benchmark.order": order})
        found.append(Cell(variant, resolve(values, parse(name), grid.preset), parse(name), scenario, grid.preset))
    return found


def _read(path: Path) -> GridFile:
    table = recipes.read_toml(path, "grid")
    try:
        return GridFile.model_validate(table)
    except ValidationError as error:
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        key = ".".join(str(part) for part in fault["loc"] if isinstance(part, str))
        if fault["type"] == "extra_forbidden":
            keys = GridFile.model_fields if len(fault["loc"]) == 1 else Entry.model_fields
            hint = suggestion(str(fault["loc"][-1]), keys)
            raise PerdureError(f"{path} has the unknown key {key!r}.{hint} The keys are {listing(keys)}.") from error
        if fault["type"] == "missing":
            raise PerdureError(f"{path} lacks the key {key!r}.") from error
        raise PerdureError(f"{path}: {key} cannot be {fault['input']!r}. {fault['msg']}.") from error


def _variants(grid: GridFile, path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """A setting of the whole grid applies to the recipes that have it, and must apply to some."""
    common, varied = dict(recipes.flattened(grid.set)), _choices(grid.vary, path)
    faults: dict[str, list[PerdureError]] = {key: [] for key in common | varied}
    for entry in grid.recipes:
        base = recipes.read(path.parent / entry.recipe if entry.recipe.lower().endswith(".toml") else entry.recipe)
        keys = unresolved(str(base.get("method", "auto")))
        shared = {}
        for key in faults:
            try:
                shared[key] = keys.full_key(key)
            except PerdureError as error:
                faults[key].append(error)
        own = {key: [value] for key, value in recipes.flattened(entry.set)} | _choices(entry.vary, path)
        named = {shared[key]: varied[key] for key in varied if key in shared}
        named |= {keys.full_key(key): choices for key, choices in own.items()}
        fixed = {keys.full_key(key): base[key] for key in base} | {shared[k]: common[k] for k in common if k in shared}
        if "seed" in named or "seed" in common or "method" in named | common:
            raise PerdureError(f"{path} sets a seed or a method among the settings. List them as seeds and recipes.")
        _check_size(prod(map(len, named.values())), path)
        for choice in product(*named.values()):
            chosen = dict(zip(named, choice, strict=True))
            yield _name(entry.recipe, chosen), fixed | chosen
    for key, errors in faults.items():
        if len(errors) == len(grid.recipes):
            raise PerdureError(f"{path}: no recipe can take the setting {key!r}. {errors[0]}")


def _choices(table: Mapping[str, Any], path: Path) -> dict[str, list[Any]]:
    choices = dict(recipes.flattened(table))
    if wrong := [key for key, values in choices.items() if not (isinstance(values, list) and values)]:
        raise PerdureError(f"{path}: each key of vary needs a list of values, and {listing(wrong)} has none.")
    return choices


def _check_size(runs: int, path: Path) -> None:
    if runs > MOST_RUNS:
        raise PerdureError(f"{path} asks for {runs:,} runs or more, and the limit is {MOST_RUNS:,}.")


def _name(recipe: str, chosen: Mapping[str, Any]) -> str:
    words = "_".join([recipe, *(f"{key}={value}" for key, value in chosen.items())])
    name = re.sub(r"[^a-z0-9+=._-]|^\.", "-", words)[:LONGEST_NAME]
    return name if name == words else f"{name}-{hashlib.sha256(words.encode()).hexdigest()[:8]}"
