"""Predictions and mistakes as files for a spreadsheet."""

from collections.abc import Sequence
from pathlib import Path

from perdure.api.arguments import as_model
from perdure.api.outputs import writable, write
from perdure.api.results import Mistake, Prediction
from perdure.errors import PerdureError
from perdure.reports.spreadsheet import spreadsheet


def place_for(out: str, model: str, inputs: Sequence[Path]) -> Path:
    """Checked before any work, so that a slip cannot replace the table that is being read."""
    place = writable(out, as_model(model), "the table", "labels.csv")
    if place.exists() and any(path.exists() and path.samefile(place) for path in inputs):
        raise PerdureError(f"{place} is one of the inputs. Choose another name for --csv.")
    if place.suffix.lower() != ".csv":
        raise PerdureError(f"--csv takes the name of the file to write, which ends in .csv, unlike {place}.")
    return place


def write_csv(place: Path, predictions: Sequence[Prediction]) -> None:
    ranks = range(2, len(predictions[0].top or ()) + 1) if predictions else ()
    header = ["input", "label", "confidence", "unknown", *(f"{x} {k}" for k in ranks for x in ("label", "confidence"))]
    rows: list[Sequence[str | float]] = [header]
    for each in predictions:
        others = (x for label, confidence in (each.top or ())[1:] for x in (label, round(confidence, 4)))
        rows.append([each.input, each.label, round(each.confidence, 4), str(each.unknown).lower(), *others])
    _write(place, rows)


def place_for_mistakes(out: str, model: str, data: Path) -> Path:
    """Any table in a folder of data may be one of its splits."""
    place = place_for(out, model, [data])
    if place.exists() and place.resolve().is_relative_to(data.resolve()):
        raise PerdureError(f"{place} lies among the data, and may be a part of it. Choose another place for --csv.")
    return place


def write_mistakes(place: Path, mistakes: Sequence[Mistake]) -> None:
    rows = ((x.input, x.label, x.predicted, round(x.confidence, 4), x.place) for x in mistakes)
    _write(place, [["input", "label", "predicted", "confidence", "place"], *rows])


def _write(place: Path, rows: Sequence[Sequence[str | float]]) -> None:
    write(place, spreadsheet(rows).encode(errors="replace"))
