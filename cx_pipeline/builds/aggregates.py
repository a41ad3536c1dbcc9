"""The aggregate tables."""

from dataclasses import dataclass

import polars as pl

from cx_pipeline.builds.derivation import Derivation, Inputs
from cx_pipeline.builds.findings import Check, Finding
from cx_pipeline.builds.pipeline import Pipeline
from cx_pipeline.builds.result import BuildResult
from cx_pipeline.builds.selection import Selection, collect_period
from cx_pipeline.settings.model import Settings


@dataclass(frozen=True, kw_only=True)
class SeverityByApplication(Derivation):
    def transform(self, rows: Selection, inputs: Inputs) -> pl.LazyFrame:
        groups = ["applicationname", "severity"]
        return (
            rows.rows.group_by(groups)
            .agg(events=pl.len().cast(pl.Int64), payload_bytes=pl.sum("payload_bytes"))
            .sort(groups)
        )


def _totals_equal_events(pipeline: Pipeline, result: BuildResult) -> Finding:
    size = pl.sum("payload_bytes")
    ours = collect_period(
        pipeline.lake.table(result.table), result.period, lambda rows: rows.select(pl.sum("events"), size)
    ).row(0)
    theirs = collect_period(pipeline.events, result.period, lambda rows: rows.select(pl.len(), size)).row(0)
    summary = f"{ours[0]:,} events and {ours[1]:,} bytes here; {theirs[0]:,} and {theirs[1]:,} in events."
    return Finding(ours == theirs, summary, {"events": ours[0], "events_upstream": theirs[0]})


TOTALS_EQUAL_EVENTS = Check(
    "totals_equal_events",
    "The counts and bytes add up to those of `events`.",
    _totals_equal_events,
    means_wrong_rows=True,
)


def aggregate_tables(settings: Settings) -> list[Derivation]:
    return [
        SeverityByApplication(
            name="severity_by_application",
            description="One row for each application and severity in the hour: its events and their payload bytes.",
            group="aggregates",
            digest="1",
            lineage={name: [name] for name in ("applicationname", "severity", "payload_bytes")},
            checks=[TOTALS_EQUAL_EVENTS],
            preview_order=["events"],
        )
    ]
