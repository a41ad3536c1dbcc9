"""Everything that the page shows, read from the aggregate tables alone. No figure mixes two teams."""

from contextlib import suppress
from dataclasses import dataclass, replace

import polars as pl

from cx_pipeline.derived.built_in import ERROR_PATTERNS, SEVERITY_BY_APPLICATION
from cx_pipeline.derived.daily_summary import error_counts
from cx_pipeline.errors import CxError
from cx_pipeline.fields.fixed_columns import ERRORS, WARNING_AND_ABOVE
from cx_pipeline.hours import Hour, HourRange, is_expired, parse_hour, team_of
from cx_pipeline.lake.read import HOUR
from cx_pipeline.pipeline.status import State
from cx_pipeline.privacy.masks import for_display
from cx_pipeline.query.fields import field_totals
from cx_pipeline.query.gaps import CoverageCheck
from cx_pipeline.query.scope import Scope
from cx_pipeline.query.spikes import spikes_in
from cx_pipeline.query.status import StatusRow

_TOP_PATTERNS = 10
_DAYS_BEFORE = 7
_MOST_MARKED_HOURS = 24 * 366 * 5
_FIELD = ("path", "kind")


@dataclass(frozen=True)
class TeamFigures:
    name: str
    severities: pl.DataFrame
    """By hour and severity."""
    errors: pl.DataFrame
    """By hour and application."""
    applications: pl.DataFrame
    patterns: pl.DataFrame
    field_bytes: pl.DataFrame
    new_fields: pl.DataFrame
    new_fields_baseline: str
    gaps: list[StatusRow]
    """The hours that the lake is behind on, and those in which the team has no events."""


@dataclass(frozen=True)
class Figures:
    scope: Scope
    first: Hour | None
    last: Hour | None
    """As asked for. An open end stops where the known hours do."""
    teams: list[TeamFigures]
    spikes: pl.DataFrame
    behind: list[StatusRow]
    absences: dict[str, list[StatusRow]]
    """For each team, the built hours that only other teams have events in."""
    remarks: list[str]


def gather(check: CoverageCheck) -> Figures:
    scope = replace(check.scope, opened=check.scope.context)
    counts = scope.collect(SEVERITY_BY_APPLICATION, lambda rows: rows.with_columns(HOUR))
    behind = [row for row in check.coverage.behind if isinstance(row.period, Hour)]
    known = {*map(parse_hour, counts["hour"].unique()), *(row.period.hours[0] for row in behind)}
    first = scope.hours.first or min(known, default=None)
    last = min(scope.hours.last, Hour.running()) if scope.hours.last else max(known, default=None)
    # An hour with no mark would look like a quiet one.
    expected = list(HourRange(max(first, last + -_MOST_MARKED_HOURS), last)) if first and last else []
    teams = [
        _of_team(replace(scope, teams=[team]), counts.filter(team_id=team), expected, behind)
        for team in sorted({*_recent_teams(scope, first), *(team for row in behind for team in row.teams)})
        if not scope.teams or team in scope.teams
    ]
    built = scope.context.events.snapshot.version
    absences = {
        team.name: [row for row in team.gaps if row.state == State.EMPTY and built(row.period)] for team in teams
    }
    return Figures(scope, first, last, teams, spikes_in(scope), check.coverage.behind, absences, check.coverage.remarks)


def _recent_teams(scope: Scope, first: Hour | None) -> set[str]:
    """A team that had events the day before the range is missed in it."""
    hours = HourRange(first and first + -24, scope.hours.last)
    return set(map(team_of, scope.context.lake.table(SEVERITY_BY_APPLICATION).snapshot.files(hours)))


def _of_team(scope: Scope, counts: pl.DataFrame, expected: list[Hour], behind: list[StatusRow]) -> TeamFigures:
    busy = [parse_hour(hour) for hour in counts["hour"].unique().sort()]
    fields = field_totals(scope)
    new, baseline = new_fields(scope, fields, busy[0]) if busy else (fields, "")
    applications = counts.group_by("applicationname").agg(**error_counts(), bytes=pl.sum("payload_bytes"))
    patterns = scope.collect(ERROR_PATTERNS, _top_patterns)
    field_bytes = fields.group_by("path", is_unparsed=pl.col("kind") == "unparsed").agg(pl.sum("bytes"))
    gaps = {
        hour: StatusRow(hour, State.EMPTY, "expired" if is_expired(hour, scope.settings.retention) else "no events")
        for hour in set(expected) - set(busy)
    }
    gaps |= {row.period.hours[0]: row for row in behind if row.concerns(scope.teams)}
    return TeamFigures(
        name=scope.teams[0],
        severities=counts.group_by("hour", "severity").agg(pl.sum("events")),
        errors=counts.group_by("hour", "applicationname").agg(**error_counts()),
        applications=applications.sort("bytes", "applicationname", descending=[True, False]),
        patterns=patterns.with_columns(for_display(patterns["example"])),  # before the page cuts it
        field_bytes=field_bytes.sort("bytes", "path", descending=[True, False]),
        new_fields=new,
        new_fields_baseline=baseline,
        gaps=[gaps[hour] for hour in sorted(gaps)],
    )


def _top_patterns(rows: pl.LazyFrame) -> pl.LazyFrame:
    groups = ("applicationname", "severity", "template")
    return (
        rows.filter(pl.col("severity").is_in(WARNING_AND_ABOVE))
        .group_by(groups)
        .agg(pl.sum("events"), pl.min("first_seen"), pl.max("last_seen"), pl.min("example"))
        .sort(pl.col("severity").is_in(ERRORS), "events", *groups, descending=[True, True, False, False, False])
        .head(_TOP_PATTERNS)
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
