"""The aggregate tables."""

from dataclasses import dataclass, replace

import polars as pl

from cx_pipeline.derived.aggregates import GROUP, measured_table
from cx_pipeline.derived.daily_summary import daily_summary, error_counts
from cx_pipeline.derived.error_patterns import PATTERN_GROUPS, combined_patterns, error_patterns
from cx_pipeline.derived.field_usage import (
    APPLICATION,
    OVERFLOW,
    SCHEMA,
    UNPARSED,
    USAGE_GROUPS,
    WITH_KEYS,
    stored_usage,
)
from cx_pipeline.derived.growing import GrowingTable
from cx_pipeline.derived.measures import combined_totals
from cx_pipeline.derived.rows import TeamRows
from cx_pipeline.derived.spikes import HOURS_BEFORE, SpikesTable
from cx_pipeline.derived.table import DerivedTable, DownstreamTable, Inputs
from cx_pipeline.flatten.streaming import lazy_frames
from cx_pipeline.lake.read import collect_period
from cx_pipeline.run_context import RunContext
from cx_pipeline.settings.aggregates import AggregateSettings, ErrorPatternSettings, Measure
from cx_pipeline.settings.model import Settings
from cx_pipeline.table_spec import BuildResult, Check, CheckResult

SEVERITY_BY_APPLICATION = "severity_by_application"
ERROR_PATTERNS = "error_patterns"
FIELD_USAGE = "field_usage"
SPIKES = "spikes"
COUNTING_TABLES = (SEVERITY_BY_APPLICATION, "volume_by_subsystem", "daily_summary")
"""They hold no log text."""


@dataclass(frozen=True, kw_only=True)
class _ErrorPatterns(GrowingTable):
    settings: ErrorPatternSettings
    groups = PATTERN_GROUPS

    def transform(self, rows: TeamRows, inputs: Inputs) -> pl.LazyFrame:
        return error_patterns(rows.rows, rows.resolver, self.settings)

    def combined(self, results: pl.LazyFrame) -> pl.LazyFrame:
        return combined_patterns(results)


class _FieldUsage(GrowingTable):
    groups = USAGE_GROUPS

    def transform(self, rows: TeamRows, inputs: Inputs) -> pl.LazyFrame:
        return lazy_frames(lambda: stored_usage(rows), SCHEMA)

    def combined(self, results: pl.LazyFrame) -> pl.LazyFrame:
        sums = {name: Measure("sum", name) for name in ("events", "bytes", WITH_KEYS)}
        return combined_totals(results, self.groups, sums)


class _DailySummary(DerivedTable):
    def transform(self, rows: TeamRows, inputs: Inputs) -> pl.LazyFrame:
        return daily_summary(rows.rows, len(inputs.built_hours))


def _totals_equal_events(context: RunContext, result: BuildResult) -> CheckResult:
    size = pl.sum("payload_bytes")
    ours = collect_period(
        context.lake.table(result.table), result.period, lambda rows: rows.select(pl.sum("events"), size)
    ).row(0)
    theirs = collect_period(context.events, result.period, lambda rows: rows.select(pl.len(), size)).row(0)
    summary = f"{ours[0]:,} events and {ours[1]:,} bytes here; {theirs[0]:,} and {theirs[1]:,} in events."
    return CheckResult(ours == theirs, summary, {"events": ours[0], "events_upstream": theirs[0]})


TOTALS_EQUAL_EVENTS = Check(
    "totals_equal_events",
    "The counts and bytes add up to those of `events`.",
    _totals_equal_events,
    means_wrong_rows=True,
)


def _described(**own: str) -> dict[str, str]:
    return {
        APPLICATION: "The application, as its label names it.",
        "subsystemname": "The subsystem, as its label names it.",
        "priorityclass": "The priority that the events were kept under: high, medium or low.",
        "severity": "From Debug to Critical.",
        "events": "The number of events.",
        "payload_bytes": "The size of their JSON payloads, uncompressed.",
        "errors": "The number of events at Error or Critical.",
        "error_rate": "`errors` as a share of `events`, from 0 to 1.",
    } | own


def _counting_table(name: str, grain: str, *groups: str) -> DerivedTable:
    measures = {"events": "count", "payload_bytes": "sum(payload_bytes)"}
    table = measured_table(
        AggregateSettings(name=name, group_by=groups, measures=measures),
        f"One row for each {grain} in the hour: its events and their payload bytes.",
        [TOTALS_EQUAL_EVENTS],
    )
    return replace(table, reads_column_names=False, columns=_described())


def _error_patterns_table(settings: ErrorPatternSettings) -> DerivedTable:
    return _ErrorPatterns(
        name=ERROR_PATTERNS,
        description="One row for each application, severity and message template in the hour"
        + ("." if settings.all_severities else ", at Warning and above."),
        group=GROUP,
        digest=f"{settings.digest()}-templates2",
        reads_column_names=False,
        lineage={name: [name] for name in (APPLICATION, "severity")}
        | {name: [*settings.message_fields, "raw_data"] for name in ("template", "example")}
        | {name: ["timestamp"] for name in ("first_seen", "last_seen")}
        | {f"example_{name}": [name] for name in ("logid", "source_file", "source_row")},
        preview_order=["events"],
        settings=settings,
        columns=_described(
            severity="The severity of the events.",
            template="Their message, with `<*>` for each value. Null if they have no message.",
            first_seen="The time of the earliest of them.",
            last_seen="The time of the latest of them.",
            example="The earliest one's message, without secrets and card numbers.",
            example_logid="The `logid` of that event.",
            example_source_file="The archive file that holds that event.",
            example_source_row="Its row in that file, from 0.",
        ),
    )


_FIELD_USAGE_TABLE = _FieldUsage(
    name=FIELD_USAGE,
    description="One row for each application, field path, kind and column in the hour: its events and bytes.",
    group=GROUP,
    digest="2",
    lineage={APPLICATION: [APPLICATION]}
    | {name: [OVERFLOW, *UNPARSED] for name in ("path", "kind", "events", "bytes", WITH_KEYS)},
    preview_order=["bytes"],
    columns=_described(
        path="The field's path.",
        kind="The kind of its values, such as string or double.",
        column="The column of `events` that holds them, or `overflow`.",
        events="The number of events that have such a value.",
        bytes="The size of the values, uncompressed.",
        bytes_with_keys="The same with each value's key, quotes and comma.",
    ),
)

_DAILY_SUMMARY_TABLE = _DailySummary(
    name="daily_summary",
    description="One row for each application in the day: its counts, error rate and bytes, and the hours covered.",
    group=GROUP,
    digest="1",
    upstream=SEVERITY_BY_APPLICATION,
    daily=True,
    lineage={name: [name] for name in (APPLICATION, "events", "payload_bytes")}
    | {name: ["severity", "events"] for name in ("errors", "error_rate", "warnings")}
    | {name: ["hr"] for name in ("hours_with_events", "hours_covered")},
    preview_order=["errors", "events"],
    columns=_described(
        warnings="The number of events at Warning.",
        hours_with_events="How many of the day's hours have events of the application.",
        hours_covered="How many of the day's hours are built.",
    ),
)

_SPIKES_TABLE = SpikesTable(
    name=SPIKES,
    description="One row for each application and hour of the day with far more errors than in the hours before.",
    group=GROUP,
    digest="1",
    upstream=SEVERITY_BY_APPLICATION,
    also_reads=[ERROR_PATTERNS],
    hours_before=HOURS_BEFORE,
    daily=True,
    preview_order=["errors"],
    columns=_described(
        hr="The hour of the day, in UTC.",
        usual_errors=f"The median of `errors` in the {HOURS_BEFORE} hours before.",
        usual_error_rate="The median of `error_rate` in those hours.",
        severity="The severity of the hour's commonest Error or Critical message.",
        template="That message's template, as in `error_patterns`.",
        message="An example of it.",
        message_events="The number of events that have it.",
    ),
)


def built_in_tables(settings: Settings) -> list[DownstreamTable]:
    return [
        replace(
            _counting_table(SEVERITY_BY_APPLICATION, "application and severity", APPLICATION, "severity"),
            figures={"errors": error_counts()["errors"]},
        ),
        _counting_table(
            "volume_by_subsystem",
            "application, subsystem and priority class",
            APPLICATION,
            "subsystemname",
            "priorityclass",
        ),
        _error_patterns_table(settings.error_patterns),
        _FIELD_USAGE_TABLE,
        _DAILY_SUMMARY_TABLE,
        _SPIKES_TABLE,
    ]
