"""Which hours and days of a range need a run."""

from dataclasses import dataclass

from cx_pipeline.concurrency import map_requests
from cx_pipeline.errors import UsageError
from cx_pipeline.hours import Day, Hour, HourRange
from cx_pipeline.lake.cleanup import unswept_periods
from cx_pipeline.pipeline.status import LakeStatus
from cx_pipeline.run_context import RunContext
from cx_pipeline.settings.model import Settings


@dataclass(frozen=True)
class RangePlan:
    hours: list[Hour]
    days: list[Day]
    already_built: int
    notices: list[str]


def plan_range(settings: Settings, hours: HourRange, force: bool) -> RangePlan:
    """Built and empty hours need no run, unless `force` is set or a dead run may have left files in them."""
    first, running = settings.first_day.hours[0], Hour.running()
    if hours.first and hours.first > running:
        raise UsageError(f"{hours.first} has not begun: it is {running} in UTC. Choose an earlier hour.")
    if hours.last and hours.last < first:
        raise UsageError(f"{hours.last} is before the setting start = {settings.start}. Move that date back.")
    pipeline = RunContext(settings)
    pipeline.claim_lake()
    lake_status = LakeStatus(pipeline)
    statuses = lake_status.of_range(hours)
    tables = [pipeline.events, *(table.table(pipeline) for table in lake_status.derived)]
    unswept = set().union(*map_requests(unswept_periods, tables))
    partitions = HourRange(first, running)
    runnable = [status for status in statuses if status.hour in partitions]
    due = [status.hour for status in runnable if force or status.is_behind or status.hour in unswept]
    already_built = len(runnable) - len(due)

    notices = []
    if early := sum(status.hour < first for status in statuses):
        notices.append(f"Hours before the setting start = {settings.start} are left out: {early:,}.")
    if future := sum(status.hour > running for status in statuses):
        notices.append(f"Hours that have not begun must wait: {future:,}.")
    if not runnable:
        notices.append(f"The range holds no files in {pipeline.archive.store.url}.")
        if pipeline.events.open() is None:  # one empty hour makes the tables
            due = [min(hours.last or running, running)]
    days = {status.hour.day for status in runnable}
    stale_days = {day for day in days if day in unswept or lake_status.stale_tables(day)} | {hour.day for hour in due}
    has_daily = any(table.daily for table in lake_status.derived)
    return RangePlan(due, sorted(stale_days) if has_daily else [], already_built, notices)
