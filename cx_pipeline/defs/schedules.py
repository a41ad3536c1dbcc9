"""The hourly schedule. Dagster's own for partitioned jobs would request the running hour."""

from collections.abc import Sequence

import dagster as dg

from cx_pipeline.defs.failures import as_failure
from cx_pipeline.defs.jobs import HOURLY_JOB
from cx_pipeline.defs.requests import Lane, Requests
from cx_pipeline.derived.table import DerivedTable
from cx_pipeline.hours import Hour
from cx_pipeline.pipeline.status import LakeStatus, State
from cx_pipeline.run_context import RunContext
from cx_pipeline.settings.model import Settings


def hourly_schedule(settings: Settings, derived: Sequence[DerivedTable]) -> dg.ScheduleDefinition:
    @dg.schedule(
        cron_schedule="5 * * * *",
        job_name=HOURLY_JOB,
        execution_timezone="UTC",
        default_status=dg.DefaultScheduleStatus.RUNNING,
        description="At five past, builds the hour that just closed, unless it is built or under way.",
    )
    def hourly(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        hour = Hour.containing(context.scheduled_execution_time) + -1
        with as_failure():
            lake_status = LakeStatus(RunContext(settings), derived)
            status = lake_status.of_hour(hour, lake_status.pipeline.archive.files(hour))
        if status.state is State.BUILT:
            return dg.SkipReason(f"{hour} is already built.")
        requests = Requests(context.instance)
        held = requests.ask(hour, lake_status.work_id(hour, status.listing.fingerprint), Lane.SCHEDULE)
        return dg.SkipReason(f"{hour} is {held}.") if held else requests.made[0]

    return hourly
