"""Predictions as a file for a spreadsheet."""

from collections.abc import Sequence
from pathlib import Path

from perdure.api.arguments import as_model
from perdure.api.outputs import writable, write
from perdure.api.results import Prediction
from perdure.errors import PerdureError
from perdure.reports.experiments.export import spreadsheet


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
    write(place, spreadsheet(rows).encode(errors="replace"))
