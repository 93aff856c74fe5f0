"""Recipes: a method's name and every setting, from a name, a TOML file and overrides."""

import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from perdure.errors import PerdureError, listing, suggestion
from perdure.files.atomic import explained
from perdure.settings.spec import FIXED, GateSpec, General, ProbeSpec, Section, UnknownSpec

Values = Mapping[str, Any]
"""Settings by their full key, such as `gate.tolerance`."""
SHARED: tuple[type[Section], ...] = (General, GateSpec, ProbeSpec, UnknownSpec)
LONGEST_QUOTE = 80


class Recipe:
    """Validated settings, looked up by the type of their section: `recipe[GateSpec].tolerance`."""

    def __init__(self, own: Iterable[type[Section]], values: Values) -> None:
        """`own` are the method's sections. A key may leave out its section where only one has it."""
        self._types = (*SHARED, *own)
        self.fields: dict[str, FieldInfo] = {
            _key(kind, name): field for kind in self._types for name, field in kind.model_fields.items()
        }
        given = {self.full_key(key): value for key, value in values.items()}
        self._sections = {kind: _validated(kind, given) for kind in self._types}

    def __getitem__[S: Section](self, kind: type[S]) -> S:
        return cast(S, self._sections[kind])

    def __contains__(self, kind: type[Section]) -> bool:
        return kind in self._sections

    def values(self) -> dict[str, Any]:
        return {
            _key(kind, name): value
            for kind, section in self._sections.items()
            for name, value in section.model_dump(mode="json").items()
        }

    def is_fixed(self, key: str) -> bool:
        return self.fields[key].json_schema_extra == FIXED

    def changed(self, overrides: Values) -> Recipe:
        """The recipe for an update of a model that exists."""
        before = self.values()
        recipe = Recipe(self._types[len(SHARED) :], before | {self.full_key(k): v for k, v in overrides.items()})
        for key, value in recipe.values().items():
            if value != before[key] and self.is_fixed(key):
                raise PerdureError(
                    f"The setting {key} is {before[key]!r} in this model, and can only be chosen with --new, "
                    "because what the model has stored depends on it."
                )
        return recipe

    def full_key(self, key: str) -> str:
        if key in self.fields:
            return key
        matches = [full for full in self.fields if full.endswith(f".{key}")]
        if len(matches) > 1:
            raise PerdureError(f"The setting {key!r} is ambiguous. Write one of {listing(matches)}.")
        if not matches:
            short = [full.partition(".")[2] for full in self.fields]
            hint = suggestion(key, [*self.fields, *short])
            raise PerdureError(f"This recipe has no setting {key!r}.{hint} `perdure describe RECIPE` lists them.")
        return matches[0]


def read(recipe: str | os.PathLike[str]) -> dict[str, Any]:
    """The values that a TOML file gives, or that a method's name stands for."""
    path = Path(os.path.expanduser(recipe))  # noqa: PTH111 (pathlib's raises on a name such as ~draft.toml)
    if isinstance(recipe, str) and path.suffix.lower() != ".toml" and path.name == recipe:
        return {"method": recipe}
    return dict(flattened(read_toml(path, "recipe")))


def read_toml(path: Path, what: str) -> dict[str, Any]:
    with explained(f"read the {what} {path}", "Check the path."):
        content = path.read_bytes()
    try:
        table = tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise PerdureError(f"The {what} {path} is not UTF-8, which TOML requires. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        # Quoted, the line shows a decimal comma, a curly quote or a no-break space for what it is.
        line = error.doc.split("\n")[error.lineno - 1][:LONGEST_QUOTE]
        raise PerdureError(f"The {what} {path} is not valid TOML: {error}. That line is {line!r}.") from error
    if not table:
        raise PerdureError(f"The {what} {path} is empty. Check that it was saved.")
    return table


def flattened(table: Values, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _key(kind: type[Section], name: str) -> str:
    return f"{kind.section}.{name}" if kind.section else name


def _validated[S: Section](kind: type[S], values: Values) -> S:
    given = {name: values[_key(kind, name)] for name in kind.model_fields if _key(kind, name) in values}
    for name, value in given.items():
        # pydantic would take true for 1, and a tolerance of 1 switches the gate off.
        if isinstance(value, bool) and kind.model_fields[name].annotation is not bool:
            raise PerdureError(f"The setting {_key(kind, name)} cannot be true or false. Give it a value.")
    # Neither TOML nor a command line has a null.
    unset = {name: None for name, value in given.items() if isinstance(value, str) and value == "unset"}
    try:
        return kind.model_validate(given | unset)
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0])
        raise PerdureError(f"The setting {_key(kind, name)} cannot be {given[name]!r}. {fault['msg']}.") from error
