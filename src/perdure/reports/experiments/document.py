"""A study as one file: a page, or its tables."""

from base64 import b64encode
from dataclasses import replace

from perdure.auditing.runs import Audit
from perdure.auditing.study import Study, describe
from perdure.reports.experiments import curves, drift, heat, inside, scatter, series
from perdure.reports.experiments.canvas import Key, colour
from perdure.reports.experiments.doubt import doubt_maps
from perdure.reports.experiments.export import FORMATS
from perdure.reports.experiments.grid_tables import Protocol, grid_tables, protocols
from perdure.reports.experiments.run_tables import label_spaces, run_tables
from perdure.reports.experiments.tables import SPACE_NAMES
from perdure.reports.page import fill


def render(study: Study, name: str, suffix: str = ".html", unfinished: int = 0) -> str:
    """The tables if `suffix` is one of FORMATS, and otherwise a page headed `name`."""
    values: dict[str, object]
    if len(study.runs) == 1:
        (run,) = study.runs
        template, tables = "run", run_tables(run)
        exported = list(tables.values())
        protocol = describe(run.setup) if run.setup else None
        values = {"run": run, "tables": tables, "protocol": protocol, "spaces": label_spaces(run), "inside": inside}
        values["doubt_maps"] = doubt_maps(run)
        values["drift"] = drift
    else:
        template, sections = "grid", [(each, grid_tables(each), _keyed(each)) for each in protocols(study)]
        # An exported table travels alone, so it names its own protocol.
        exported = [
            replace(x, title=f"{x.title}: {each.name}") for each, tables, _ in sections for x in tables.values()
        ]
        values = {"study": study, "sections": sections}
    if suffix in FORMATS:
        return FORMATS[suffix](exported)
    downloads = {kind: b64encode(write(exported).encode()).decode() for kind, write in FORMATS.items()}
    values |= {"curves": curves, "heat": heat, "scatter": scatter, "series": series, "space_names": SPACE_NAMES}
    return fill(
        f"experiments/{template}.html",
        "experiments/experiments.css",
        name=name,
        downloads=downloads,
        unfinished=unfinished,
        **values,
    )


def _keyed(protocol: Protocol) -> dict[Key, list[Audit]]:
    """Each variant's runs, under the colour and the number that it has in every chart."""
    return {Key(colour(i), f"{i + 1}. {name}"): runs for i, (name, runs) in enumerate(protocol.runs.items())}
