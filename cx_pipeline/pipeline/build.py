"""Builds every table of an hour, without Dagster."""

from cx_pipeline.derived.build import build_derived
from cx_pipeline.events.build import flatten_hour
from cx_pipeline.hours import PeriodLike, parse_hour
from cx_pipeline.pipeline.tables import derivations
from cx_pipeline.results import BuildResult
from cx_pipeline.run_context import RunContext
from cx_pipeline.settings.model import Settings


def build_hour(settings: Settings, hour: PeriodLike, *, force: bool = False) -> dict[str, BuildResult]:
    """`events`, and then each derived table, the hour's day included. The results are by table name."""
    period, pipeline, derived = parse_hour(hour), RunContext(settings), derivations(settings)
    results = [flatten_hour(settings, period, force=force)]
    for table in derived:
        results.append(table.reported(build_derived(pipeline, table, period.day if table.daily else period)))
    return {result.table: result for result in results}
