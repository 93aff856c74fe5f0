"""The report on a model, for its owner. docs/report.md describes the page."""

from perdure.auditing.verdict import METRIC_NAMES
from perdure.reports import charts
from perdure.reports.page import fill
from perdure.reports.standing import panels, warned
from perdure.reports.story import read_story
from perdure.reports.trends import trends
from perdure.store.store import Store


def render(store: Store, name: str) -> str:
    """One self-contained HTML page, headed `name`."""
    story = read_story(store)
    return fill(
        "model.html",
        name=name,
        story=story,
        current=story.current,
        trends=trends(story.lineage),
        panels=panels(story.lineage),
        warned=warned(story.lineage),
        metric_names=METRIC_NAMES,
        charts=charts,
    )
