"""JSON Lines: one object per line, whose keys are the columns."""

import json
from pathlib import Path

from perdure.data.columns import Row, Table, Wanted
from perdure.data.encoding import read_text
from perdure.data.labels import as_text
from perdure.errors import PerdureError

# Numbers stay as written, so that the labels 1 and 1.0 are two names. NaN is how data frames write a gap.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)


def read(path: Path, wanted: Wanted) -> Table:
    text, notes = read_text(path)
    lines = ((f"{path}, line {number}", line) for number, line in enumerate(text.split("\n"), 1) if line.strip())
    objects = [(place, _parse(line, place)) for place, line in lines]
    keys = list(dict.fromkeys(key for _, values in objects for key in values))
    if not keys:
        raise PerdureError(f"{path} is empty. It needs one JSON object per line.")
    input_key, label_key = (None if i is None else keys[i] for i in wanted.choose(keys, path))
    rows = []
    for place, values in objects:
        cells = [None if key is None else values.get(key) for key in (input_key, label_key)]
        if any(isinstance(cell, list | dict) for cell in cells):
            rows.append(Row(place, "", problem="the input or the label is a list or an object, not one value"))
        elif any(as_text(value).strip() for value in values.values()):
            rows.append(Row(place, as_text(cells[0]), as_text(cells[1])))
    return Table(str(input_key), rows, notes)


def _parse(line: str, place: str) -> dict[str, object]:
    advice = 'JSON Lines has one whole object on each line, such as {"text": "hello", "label": "greeting"}.'
    try:
        values = _DECODER.decode(line.lstrip("\ufeff"))
    except json.JSONDecodeError as error:
        raise PerdureError(f"{place}, column {error.colno}, is not valid JSON ({error.msg}). {advice}") from error
    except RecursionError as error:
        raise PerdureError(f"{place} is nested too deeply. {advice}") from error
    if not isinstance(values, dict):
        raise PerdureError(f"{place} is not a JSON object. {advice}")
    return values
