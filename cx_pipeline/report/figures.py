"""Everything that the page shows, read from the aggregate tables alone."""

from dataclasses import dataclass

import polars as pl

from cx_pipeline.derived.built_in import ERROR_PATTERNS, SEVERITY_BY_APPLICATION
from cx_pipeline.derived.daily_summary import error_counts
from cx_pipeline.hours import Hour, HourRange, parse_hour
from cx_pipeline.pipeline.status import State
from cx_pipeline.query.fields import field_totals
from cx_pipeline.query.gaps import CoverageCheck, Gap, as_gaps
from cx_pipeline.query.scope import HOUR, Scope
from cx_pipeline.query.status import StatusRow
from cx_pipeline.report.new_fields import new_fields
from cx_pipeline.report.spikes import mark_spikes

_TOP_PATTERNS = 10


@dataclass(frozen=True)
class Figures:
    scope: Scope
    hours: list[Hour]
    """From the first hour with events to the last."""
    severities: pl.DataFrame
    """By hour and severity."""
    rates: pl.DataFrame
    """By hour and application."""
    applications: pl.DataFrame
    patterns: pl.DataFrame
    field_bytes: pl.DataFrame
    new_fields: pl.DataFrame
    new_fields_baseline: str
    gaps: list[Gap]
    remarks: list[str]


def gather(check: CoverageCheck) -> Figures:
    scope = check.scope
    counts = scope.collect(
        SEVERITY_BY_APPLICATION,
        lambda rows: rows.select(HOUR, "applicationname", "severity", "events", "payload_bytes"),
    )
    busy = [parse_hour(hour) for hour in counts["hour"].unique().sort()]
    fields = field_totals(scope)
    new, baseline = new_fields(scope, fields, busy[0]) if busy else (fields, "")
    rates = counts.group_by("hour", "applicationname").agg(**error_counts()).sort("hour", "applicationname")
    applications = counts.group_by("applicationname").agg(**error_counts(), bytes=pl.sum("payload_bytes"))
    return Figures(
        scope=scope,
        hours=list(HourRange(busy[0], busy[-1])) if busy else [],
        severities=counts.group_by("hour", "severity").agg(pl.sum("events")),
        rates=mark_spikes(rates),
        applications=applications.sort("bytes", "applicationname", descending=[True, False]),
        patterns=scope.collect(ERROR_PATTERNS, _top_patterns),
        field_bytes=fields.group_by("path").agg(pl.sum("bytes")).sort("bytes", "path", descending=[True, False]),
        new_fields=new,
        new_fields_baseline=baseline,
        gaps=_gaps(scope, busy, check.coverage.behind),
        remarks=check.coverage.remarks,
    )


def _top_patterns(rows: pl.LazyFrame) -> pl.LazyFrame:
    groups = ("applicationname", "severity", "template")
    return (
        rows.group_by(groups)
        .agg(pl.sum("events"), pl.min("first_seen"), pl.max("last_seen"), pl.min("example"))
        .sort("events", *groups, descending=[True, False, False, False])
        .head(_TOP_PATTERNS)
    )


def _gaps(scope: Scope, busy: list[Hour], behind: list[StatusRow]) -> list[Gap]:
    """The hours that the lake is behind on, and those in which nothing was logged."""
    rows = {row.period: row for row in behind if isinstance(row.period, Hour)}
    for hour in set(scope.expected_hours(busy)).difference(busy, rows):
        rows[hour] = StatusRow(hour, State.EMPTY, "no events")
    return as_gaps(rows[hour] for hour in sorted(rows))
