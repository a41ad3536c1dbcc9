"""Lays the figures out as one HTML page that loads nothing and runs nothing."""

from datetime import UTC, datetime

import jinja2
import polars as pl
from markupsafe import Markup

from cx_pipeline.plain_text import for_terminal
from cx_pipeline.privacy.masks import displayed
from cx_pipeline.report.charts import SEVERITY_COLOURS, Timeline
from cx_pipeline.report.figures import Figures

_MOST_CHARTS = 12


def render(figures: Figures) -> str:
    timeline, hours = Timeline(figures.hours), figures.hours
    spikes = figures.rates.filter("is_spike").sort("errors", descending=True, maintain_order=True)
    worst_first = (
        figures.applications.with_columns(
            has_spike=pl.col("applicationname").is_in(spikes["applicationname"].implode(), nulls_equal=True)
        )
        .sort("has_spike", "errors", descending=True, maintain_order=True)
        .head(_MOST_CHARTS)
    )
    rate_charts = [
        (row, timeline.error_rate(figures.rates.filter(pl.col("applicationname").eq_missing(row["applicationname"]))))
        for row in worst_first.iter_rows(named=True)
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cx_pipeline.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,}".format, "percent": "{:.1%}".format, "moment": _moment}
    return environment.get_template("page.html").render(
        figures=figures,
        first=figures.scope.hours.first or min(hours, default=None),
        last=figures.scope.hours.last or max(hours, default=None),
        now=datetime.now(UTC),
        spikes=spikes,
        colours=SEVERITY_COLOURS,
        step_hours=timeline.step_hours,
        severity_chart=timeline.severities(figures.severities) if hours else None,
        rate_charts=rate_charts,
    )


def _visible(value: object) -> object:
    """Escaping stops markup, but a direction override could still disguise the text around it."""
    if value is None:
        return "(none)"
    return for_terminal(displayed(value)) if isinstance(value, str) and not isinstance(value, Markup) else value


def _moment(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}" if moment else "unknown"
