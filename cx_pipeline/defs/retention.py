"""The job that removes expired hours, and its daily schedule."""

import dagster as dg

from cx_pipeline.defs.liveness import heartbeat
from cx_pipeline.defs.resources import PIPELINE, working
from cx_pipeline.pipeline import removal


@dg.op(name="remove_expired_hours", required_resource_keys={PIPELINE})
def _remove(context: dg.OpExecutionContext) -> None:
    with heartbeat(context.instance, context.run_id), working(context) as run:
        context.add_output_metadata(dict(removal.remove_expired(run)))
        for notice in removal.unlisted_table_notices(run):
            context.log.warning(notice)


@dg.job(executor_def=dg.in_process_executor)
def remove_expired() -> None:
    """Removes the hours that are past their `retention` from every table and export."""
    _remove()


@dg.schedule(
    cron_schedule="20 0 * * *",
    job=remove_expired,
    execution_timezone="UTC",
    default_status=dg.DefaultScheduleStatus.RUNNING,
    required_resource_keys={PIPELINE},
)
def retention(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
    """Once a day, removes what has expired."""
    with working(context) as run:
        return dg.RunRequest() if removal.has_retention(run) else dg.SkipReason("No retention is set.")
