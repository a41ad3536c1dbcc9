"""Lays the figures out as one HTML page that loads nothing and runs nothing."""

from collections import defaultdict
from datetime import UTC, datetime
from functools import partial
from typing import Any

import jinja2
import polars as pl
from markupsafe import Markup

from cx_pipeline.hours import Hour
from cx_pipeline.plain_text import for_terminal
from cx_pipeline.privacy.masks import displayed
from cx_pipeline.query.gaps import as_gaps
from cx_pipeline.query.spikes import command_for_errors
from cx_pipeline.report.charts import SEVERITY_COLOURS, Chart, Timeline
from cx_pipeline.report.figures import Figures, TeamFigures

_MOST_CHARTS = 12


def render(figures: Figures) -> str:
    first = figures.first or figures.last or Hour.running()
    timeline = Timeline(first, max(first, figures.last or first))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cx_pipeline.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,}".format, "percent": "{:.1%}".format, "moment": _moment}
    behind = [hour for row in figures.behind for hour in row.period.hours if hour in figures.scope.hours]
    return environment.get_template("page.html").render(
        figures=figures,
        timeline=timeline,
        now=datetime.now(UTC),
        colours=SEVERITY_COLOURS,
        as_gaps=as_gaps,
        command_for_errors=command_for_errors,
        mending=f"cx-pipeline run --from {min(behind)} --to {min(max(behind), Hour.running())}" if behind else "",
        error_charts=partial(_error_charts, timeline, figures.spikes),
    )


def _error_charts(
    timeline: Timeline, spikes: pl.DataFrame, team: TeamFigures
) -> list[tuple[dict[str, Any], bool, Chart]]:
    """Each application's figures, whether it has a spike, and its chart. The worst come first."""
    hours = defaultdict(set)
    for spike in spikes.iter_rows(named=True):
        hours[spike["team_id"], spike["applicationname"]].add(spike["hour"])
    rows = (
        team.applications.filter(pl.col("errors") > 0).sort("errors", descending=True, maintain_order=True).to_dicts()
    )
    rows.sort(key=lambda row: (team.name, row["applicationname"]) not in hours)
    charts = []
    for row in rows[:_MOST_CHARTS]:
        own = team.errors.filter(pl.col("applicationname").eq_missing(row["applicationname"]))
        its_spikes = hours[team.name, row["applicationname"]]
        charts.append((row, bool(its_spikes), timeline.errors(own, its_spikes, team.gaps)))
    return charts


def _visible(value: object) -> object:
    """Escaping stops markup, but a direction override could still disguise the text around it."""
    if value is None:
        return "(none)"
    return for_terminal(displayed(value)) if isinstance(value, str) and not isinstance(value, Markup) else value


def _moment(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}" if moment else "unknown"
