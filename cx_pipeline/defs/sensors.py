"""The sensors and the schedule. They compare listings with the lake's versions, never with times or key order."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import dagster as dg

from cx_pipeline.defs.liveness import dead_runs
from cx_pipeline.defs.loaded import Loaded
from cx_pipeline.defs.requests import DAILY_JOB, HOURLY_JOB, LARGE_HOUR_JOB, Lane, Requests
from cx_pipeline.defs.resources import PIPELINE, working
from cx_pipeline.defs.tick import Tick
from cx_pipeline.errors import NoArchiveError
from cx_pipeline.hours import Hour
from cx_pipeline.pipeline.status import LakeStatus, State

_TICK_SECONDS = 60
_ALERTS_SECONDS = 300


def new_partitions(tick: Tick) -> dg.SensorResult:
    """Requests each hour that was never built, newest first, if it has failed or a file arrived within `catch_up`."""
    tick.request_hours(tick.settings.first_day.hours[0], built=False)
    return tick.result("No new hour has files.")


def late_files(tick: Tick) -> dg.SensorResult:
    """Requests each built hour that has failed, or whose settings or files changed. Older files are listed in turn."""
    if built := tick.lake.committed_hours(tick.partitions):
        tick.request_hours(built[0], built=True)
        tick.request_stale_tables(daily=False)
    return tick.result("No built hour that was looked at has changed.")


def changed_days(tick: Tick) -> dg.SensorResult:
    """Requests each day that has failed, or whose daily tables are behind any of its hours, however old."""
    tick.request_stale_tables(daily=True)
    tick.request_failed_days()
    return tick.result("Every day is current.")


def alerts(tick: Tick) -> dg.SensorResult:
    """Sends what no run has sent: a silence, a run that died, or a finding whose post failed."""
    from cx_pipeline.alerts.sending import send_alerts

    sent = send_alerts(tick.lake.context, {hour: ["See its run in Dagster."] for hour in tick.failed_hours})
    return tick.result(f"Findings sent: {sent}.")


def build_sensors(loaded: Loaded, jobs: Mapping[str, Any]) -> list[dg.SensorDefinition]:
    def sensor(look: Callable[[Tick], dg.SensorResult], *names: str) -> dg.SensorDefinition:
        @dg.sensor(
            name=look.__name__,
            description=look.__doc__,
            jobs=[jobs[name] for name in names] or None,
            minimum_interval_seconds=_TICK_SECONDS if names else _ALERTS_SECONDS,
            default_status=dg.DefaultSensorStatus.RUNNING,
            required_resource_keys={PIPELINE},
        )
        def evaluate(context: dg.SensorEvaluationContext) -> dg.SensorResult:
            with working(context) as run:
                try:
                    return look(Tick(context, run, loaded))
                except NoArchiveError as error:  # a new bucket, before its first file
                    return dg.SensorResult(skip_reason=str(error))

        return evaluate

    # Dagster copies a sensor that has several jobs, and then warns of a parameter that it has passed itself.
    warnings.filterwarnings("ignore", "Parameter `owners` of initializer `SensorDefinition", dg.BetaWarning)
    of_hours = [sensor(look, HOURLY_JOB, LARGE_HOUR_JOB) for look in (new_partitions, late_files)]
    return [
        *of_hours,
        sensor(changed_days, DAILY_JOB),
        dead_runs,
        *([sensor(alerts)] if loaded.settings.alerts else []),
    ]


def hourly_schedule(loaded: Loaded) -> dg.ScheduleDefinition:
    """Dagster's own schedule for a partitioned job would request the running hour."""

    @dg.schedule(
        cron_schedule="5 * * * *",
        job_name=HOURLY_JOB,
        execution_timezone="UTC",
        default_status=dg.DefaultScheduleStatus.RUNNING,
        description="At five past, builds the hour that just closed, unless it is built or under way.",
        required_resource_keys={PIPELINE},
    )
    def hourly(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        hour = Hour.containing(context.scheduled_execution_time) + -1
        with working(context) as run:
            lake = LakeStatus(run, loaded.known_tables(run.settings))
            status = lake.of_hour(hour, run.source_files(hour))
            if status.state is State.BUILT:
                return dg.SkipReason(f"{hour} is already built.")
            if lake.is_large(status):
                return dg.SkipReason(f"{hour} is large, so the sensors build it in parts.")
            requests = Requests(context.instance)
            held = requests.ask(
                [hour], lambda: lake.work_id([hour], status.listing.fingerprint), Lane.SCHEDULE, "the hour has closed"
            )
        return dg.SkipReason(f"{hour} is {held}.") if held else requests.made[0]

    return hourly
