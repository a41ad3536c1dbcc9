"""What each kind of alert has to tell."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import polars as pl

from cx_pipeline.derived.built_in import ERROR_PATTERNS
from cx_pipeline.fields.fixed_columns import ERRORS
from cx_pipeline.hours import Hour, HourRange, Period, parse_hour, team_of
from cx_pipeline.lake.read import HOUR
from cx_pipeline.lake.table import period_of
from cx_pipeline.pipeline.silence import read_silence
from cx_pipeline.plain_text import for_terminal
from cx_pipeline.privacy.masks import for_display
from cx_pipeline.query.scope import Scope
from cx_pipeline.query.spikes import command_for_errors, spikes_in
from cx_pipeline.query.sql import run_sql
from cx_pipeline.run_context import RunContext

_DAYS_BEFORE = 7
_LONGEST_QUOTE = 300
_MOST_ROWS = 5
_MOST_COLUMNS = 10


class Finding(NamedTuple):
    identity: tuple[object, ...]
    """Stays the same when late files change its figures."""
    text: str


def spikes(context: RunContext, hours: Sequence[Hour]) -> Iterator[Finding]:
    for row in spikes_in(_scope(context, HourRange.spanning(hours))).iter_rows(named=True):
        team, application, hour = row["team_id"], row["applicationname"], row["hour"]
        lines = [
            f"Spike in {_where(row)}: {row['errors']:,} errors, where {row['usual_errors']:,} are usual.",
            *([f"{row['severity']}: {_quoted(row['message'])}"] if row["message"] else []),
            for_terminal(command_for_errors(team, application, hour)),
        ]
        yield Finding((team, application, hour), "\n".join(lines))


def new_patterns(context: RunContext, hours: Sequence[Hour]) -> Iterator[Finding]:
    """Errors whose template the application has not had in the days before. A team's first hour has none."""
    scope = _scope(context, HourRange(hours[0] + -24 * _DAYS_BEFORE, hours[-1]))
    if not context.lake.table(ERROR_PATTERNS).open():
        return
    first_hours: dict[str, str] = {}
    for key in context.events.snapshot.files(scope.hours):
        first_hours.setdefault(team_of(key), str(period_of(key)))
    pattern = ["team_id", "applicationname", "template"]

    def first_seen(rows: pl.LazyFrame) -> pl.LazyFrame:
        errors = rows.filter(pl.col("severity").is_in(ERRORS)).drop_nulls("template").with_columns(HOUR)
        is_recent = pl.col("hour") >= str(hours[0])
        known = errors.filter(~is_recent).select(pattern)
        new = errors.filter(is_recent).join(known, pattern, "anti", nulls_equal=True)
        return new.sort("hour", "severity").unique(pattern, keep="first").sort("events", descending=True)

    for row in scope.collect(ERROR_PATTERNS, first_seen).iter_rows(named=True):
        if row["hour"] > first_hours.get(row["team_id"], "~") and parse_hour(row["hour"]) in hours:
            text = f"New error in {_where(row)}, in {row['events']:,} events:\n{_quoted(row['example'])}"
            yield Finding(tuple(row[name] for name in pattern), text)


def query_rows(context: RunContext, sql: str, hours: Sequence[Hour]) -> Iterator[Finding]:
    for hour in hours:
        with run_sql(_scope(context, HourRange.of(hour)), sql) as answer:
            rows = list(islice(answer.rows(), _MOST_ROWS + 1))
        lines = [
            ", ".join(
                f"{_quoted(name)} = {_quoted(cell, name)}"
                for name, cell in islice(zip(answer.columns, row, strict=True), _MOST_COLUMNS)
            )
            for row in rows[:_MOST_ROWS]
        ]
        if rows:
            yield Finding(
                (str(hour),), "\n".join([f"In {hour}:", *lines, *["And more rows."] * (len(rows) > _MOST_ROWS)])
            )


def failures(failed: Mapping[Period, Sequence[str]], window: HourRange) -> Iterator[Finding]:
    for period, messages in failed.items():
        if messages and period in window:
            yield Finding(
                (str(period),), f"The build of {period} failed. {_quoted(messages[0].strip().splitlines()[-1])}"
            )


def silences(context: RunContext) -> Iterator[Finding]:
    silence = read_silence(context)
    for team, arrival in silence.silent_teams.items():
        yield Finding((team, arrival), for_terminal(silence.notice_of(team)))
    if silence.is_total and not silence.silent_teams:
        yield Finding(tuple(silence.last_arrivals.values()), silence.notices()[-1])


def _scope(context: RunContext, hours: HourRange) -> Scope:
    return Scope(context.settings, hours, opened=context)


def _where(row: Mapping[str, object]) -> str:
    return f"{_quoted(row['applicationname'] or '(no name)')}, team {_quoted(row['team_id'])}, at {row['hour']}"


def _quoted(value: object, key: str = "") -> str:
    """On one line, and without secrets."""
    text = for_display(pl.Series([str(value)]), key)[0]
    return for_terminal(text[:_LONGEST_QUOTE]) + "…" * (len(text) > _LONGEST_QUOTE)
