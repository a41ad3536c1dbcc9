"""Everything that the page shows, read from the aggregate tables alone."""

from contextlib import suppress
from dataclasses import dataclass, replace

import polars as pl

from cx_pipeline.derived.built_in import ERROR_PATTERNS, SEVERITY_BY_APPLICATION
from cx_pipeline.derived.daily_summary import error_counts
from cx_pipeline.errors import CxError
from cx_pipeline.hours import Hour, HourRange, parse_hour
from cx_pipeline.pipeline.status import State
from cx_pipeline.privacy.masks import for_display
from cx_pipeline.query.fields import field_totals
from cx_pipeline.query.gaps import CoverageCheck, Gap, as_gaps
from cx_pipeline.query.scope import HOUR, Scope
from cx_pipeline.query.status import StatusRow

_TOP_PATTERNS = 10

_FEWEST_ERRORS = 5
_TIMES_USUAL = 2
_STANDARD_DEVIATIONS = 5

_DAYS_BEFORE = 7
_FIELD = ("path", "kind")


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
    patterns = scope.collect(ERROR_PATTERNS, _top_patterns)
    return Figures(
        scope=scope,
        hours=list(HourRange(busy[0], busy[-1])) if busy else [],
        severities=counts.group_by("hour", "severity").agg(pl.sum("events")),
        rates=mark_spikes(rates),
        applications=applications.sort("bytes", "applicationname", descending=[True, False]),
        patterns=patterns.with_columns(for_display(patterns["example"])),  # before the page cuts it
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


def mark_spikes(rates: pl.DataFrame) -> pl.DataFrame:
    """Finds the hours in which an application failed far more often than it usually does.

    Adds `usual` and `is_spike` to rows of `applicationname`, `events`, `errors` and `error_rate`, one an hour.
    """
    # The median stays put when the range holds an incident. The lower one does even when it is one hour of two.
    usual = pl.col("error_rate").quantile(0.5, "lower").over("applicationname")
    errors, expected = pl.col("errors"), (pl.col("usual") * pl.col("events")).clip(lower_bound=0.5)
    # Errors that come by chance scatter by the square root of their number, so a quiet application needs more.
    beyond_chance = errors >= expected + _STANDARD_DEVIATIONS * expected.sqrt()
    return rates.with_columns(usual=usual).with_columns(
        is_spike=(errors >= _FEWEST_ERRORS) & (errors >= _TIMES_USUAL * expected) & beyond_chance
    )


def new_fields(scope: Scope, totals: pl.DataFrame, first: Hour) -> tuple[pl.DataFrame, str]:
    """Those of `totals` that are new, and what they were compared with. `first` is the first hour with events."""
    known, baseline = totals.filter(first_seen=str(first)), "the first hour of the range"
    if scope.hours.first:
        with suppress(CxError):  # trouble outside the range must not cost the report; the page names its baseline
            earlier = field_totals(replace(scope, hours=HourRange(first + -24 * _DAYS_BEFORE, first + -1)))
            if len(earlier):
                known, baseline = earlier, f"the {_DAYS_BEFORE} days before the range"
    new = totals.join(known, _FIELD, how="anti").with_columns(is_new_kind=pl.col("path").is_in(known["path"].implode()))
    return new.sort("is_new_kind", "events", "path", descending=[True, True, False]), baseline
