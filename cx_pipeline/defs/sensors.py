"""Sensors that keep the lake current. They compare listings with the lake's tokens, never with times or key order."""

import time
from collections.abc import Callable, Sequence

import dagster as dg

from cx_pipeline.defs.failures import as_failure
from cx_pipeline.defs.jobs import DAILY_JOB, HOURLY_JOB
from cx_pipeline.defs.requests import Held, Lane, Requests
from cx_pipeline.defs.watching import Watch
from cx_pipeline.derived.table import DerivedTable
from cx_pipeline.errors import NoArchiveError
from cx_pipeline.hours import Hour, HourRange
from cx_pipeline.pipeline.status import HourStatus, LakeStatus
from cx_pipeline.run_context import EVENTS, RunContext
from cx_pipeline.settings.model import Settings

_TICK_SECONDS = 30

Tick = Callable[[dg.SensorEvaluationContext, LakeStatus], dg.SensorResult]


def new_partitions(context: dg.SensorEvaluationContext, lake_status: LakeStatus) -> dg.SensorResult:
    """Requests each hour that has files and was never built, newest first, if a file arrived within `catch_up`."""
    watch = Watch(context, lake_status)
    earliest = time.time() - lake_status.pipeline.settings.catch_up.total_seconds()

    def is_new(status: HourStatus) -> bool:
        if lake_status.token(EVENTS, status.hour):
            return False
        if not any(file.modified >= earliest for file in status.listing.files):
            watch.requests.hold(Held.STANDING)
            return False
        return True

    days = [day for day in lake_status.pipeline.archive.days() if lake_status.committed_hours_by_day.get(day, 0) < 24]
    return watch.tick(days, is_new, "No new hour has files.")


def late_files(context: dg.SensorEvaluationContext, lake_status: LakeStatus) -> dg.SensorResult:
    """Requests each built hour whose files or settings changed: within `late_window` at once, older ones in turn."""
    return Watch(context, lake_status).tick(
        lake_status.committed_hours_by_day,
        lambda status: bool(lake_status.token(EVENTS, status.hour)),
        "No built hour that was looked at has changed.",
    )


def changed_days(context: dg.SensorEvaluationContext, lake_status: LakeStatus) -> dg.SensorResult:
    """Requests each day whose daily tables are behind any of its hours, however old."""
    requests = Requests(context.instance)
    partitions = HourRange(lake_status.pipeline.settings.first_day.hours[0], Hour.running())
    for day in sorted(lake_status.committed_hours_by_day, reverse=True):
        if day in partitions and lake_status.stale_tables(day):
            requests.ask(day, lake_status.work_id(day), Lane.DAYS)
    return dg.SensorResult(requests.made, None if requests.made else requests.why_none("Every day is current."))


def build_sensors(settings: Settings, derived: Sequence[DerivedTable]) -> list[dg.SensorDefinition]:
    def sensor(tick: Tick, job: str) -> dg.SensorDefinition:
        @dg.sensor(
            name=tick.__name__,
            description=tick.__doc__,
            job_name=job,
            minimum_interval_seconds=_TICK_SECONDS,
            default_status=dg.DefaultSensorStatus.RUNNING,
        )
        def evaluate(context: dg.SensorEvaluationContext) -> dg.SensorResult:
            with as_failure():
                try:
                    return tick(context, LakeStatus(RunContext(settings), derived))
                except NoArchiveError as error:  # a new bucket, before its first file
                    return dg.SensorResult(skip_reason=str(error))

        return evaluate

    daily = [sensor(changed_days, DAILY_JOB)] if any(table.daily for table in derived) else []
    return [sensor(new_partitions, HOURLY_JOB), sensor(late_files, HOURLY_JOB), *daily]
