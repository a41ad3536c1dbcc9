"""Which hours and days of a range need a run, and how they are shared among runs."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby, islice

from cx_pipeline.concurrency import map_requests
from cx_pipeline.errors import CxError, UsageError
from cx_pipeline.events.editing import check_rules
from cx_pipeline.events.ledger import failed_hours
from cx_pipeline.hours import Day, Hour, HourRange, Period, parse_period
from cx_pipeline.lake.cleanup import finish_cleanups
from cx_pipeline.lake.table import LEDGERS
from cx_pipeline.pipeline.build import build_hour
from cx_pipeline.pipeline.removal import remove_expired, unlisted_table_notices
from cx_pipeline.pipeline.status import LakeStatus, State
from cx_pipeline.run_context import RunContext
from cx_pipeline.settings.model import Settings


@dataclass(frozen=True)
class RunOutcome:
    """How a run ended for one period, over all its tables."""

    period: Period
    events: int = 0
    seconds: float = 0.0
    errors: Sequence[str] = ()
    warnings: Sequence[str] = ()
    touched: Mapping[str, int] = field(default_factory=dict)
    """The events that each privacy rule has changed or removed."""


@dataclass(frozen=True)
class Backlog:
    hours: dict[Hour, int]
    """Those that need a run, oldest first, with the bytes of their source files."""
    built: frozenset[Hour]
    days: list[Day]
    notices: list[str]
    context: RunContext
    """It has the tables' logs, so a second look fetches only the commits since."""
    large: Sequence[Hour] = ()
    """Those of `hours` that are worth splitting."""

    def hour_ranges(self, longest: int) -> list[list[Hour]]:
        """The hours of each run. A run may pass over empty hours, and never over built ones, which it would check."""
        runs: list[list[Hour]] = []
        for hour in self.hours:
            if runs and hour < runs[-1][0] + longest and self.built.isdisjoint(HourRange(runs[-1][-1], hour)):
                runs[-1].append(hour)
            else:
                runs.append([hour])
        return runs

    def without(self, periods: Collection[Period]) -> "Backlog":
        hours = {hour: size for hour, size in self.hours.items() if hour not in periods}
        built = self.built | (self.hours.keys() - hours.keys())
        return replace(self, hours=hours, built=built, days=[day for day in self.days if day not in periods])

    def day_ranges(self) -> list[list[Day]]:
        return [list(days) for _, days in groupby(self.days, key=lambda day: (day.date.year, day.date.month))]


def follow_up(context: RunContext, hours: HourRange) -> Backlog:
    """The built hours and days that a pass over the range has itself made stale, by gaining or changing a column."""
    context.refresh()
    lake, settings = LakeStatus(context), context.settings
    context.lake.open_all(lake.tables.values())
    built = [hour for hour in lake.committed_hours(hours) if hour.day >= settings.first_day]
    stale = [hour for hour in built if lake.is_stale(hour)]
    due = {
        hour: sum(map(lake.context.events.snapshot.size, lake.files_to_rewrite(hour)))
        for hour in stale
        if not lake.only_waits(hour)
    }
    days = lake.stale_days(built) | {hour.day for hour in due}
    waiting = f"{len(stale) - len(due):,} hours wait for a column to change in all others. Run again with no range."
    notices = [waiting] if len(stale) > len(due) else []
    return Backlog(due, frozenset(built) - due.keys(), sorted(days), notices, context)


def find_backlog(settings: Settings, hours: HourRange, force: bool) -> Backlog:
    """Built and empty hours need a run only with `force`, or to turn green. What they need besides is done here."""
    first, running = settings.first_day.hours[0], Hour.running()
    if hours.first and hours.first > running:
        raise UsageError(f"{hours.first} has not begun: it is {running} in UTC. Choose an earlier hour.")
    if hours.last and hours.last < first:
        raise UsageError(f"{hours.last} is before the setting start = {settings.first_day}. Move that date back.")
    context = RunContext(settings)
    context.claim_lake()
    check_rules(context)
    removed = remove_expired(context)
    lake = LakeStatus(context)
    statuses = lake.of_range(hours)
    runnable = [status for status in statuses if first <= status.hour <= running and status.state is not State.EXPIRED]
    sizes = {status.hour: sum(file.size for file in status.listing.files) for status in runnable}
    behind = {status.hour for status in runnable if force or status.is_behind}
    failed = {hour for hour in failed_hours(context.events) if hour in hours and first <= hour <= running}
    due = {hour: sizes.get(hour, 0) for hour in sorted(behind | failed)}
    built = frozenset(sizes.keys() - due.keys())
    notices = lake.stray_notices(hours)
    if removed:
        notices.append(
            f"Expired, and removed: {', '.join(f'{count:,} from {name}' for name, count in removed.items())}."
        )
        notices += unlisted_table_notices(context)
    if early := sum(status.hour < first for status in statuses):
        notices.append(f"Hours before the setting start = {settings.first_day} are left out: {early:,}.")
    if future := sum(status.hour > running for status in statuses):
        notices.append(f"Hours that have not begun must wait: {future:,}.")
    if not runnable:
        unexpired = " that have not expired" if any(status.state is State.EXPIRED for status in statuses) else ""
        notices.append(f"The range holds no files in {context.archive.store.url}{unexpired}.")
        if context.events.open() is None:  # one empty hour makes the tables
            build_hour(settings, min(hours.last or running, running))
    if built or not due:  # a build cleans up after itself
        map_requests(lambda table: finish_cleanups(table, hours, settings.keep_replaced), lake.tables.values())
    days = lake.stale_days(status.hour for status in runnable) | {hour.day for hour in due}
    large = [status.hour for status in runnable if status.hour in due and lake.is_large(status, force)]
    return Backlog(due, built, sorted(days), notices, context, large)


def first_day_with_data(settings: Settings) -> Day | None:
    """In the source or in the lake, which may outlive it. None when there is no such day, or storage cannot tell."""
    context, earliest = RunContext(settings), settings.first_day
    with suppress(CxError):
        days = [*context.archive.days(), *islice(_days_with_ledgers(context, earliest), 1)]
        days += [hour.day for hour in failed_hours(context.events)]  # to turn green, an hour needs its partition
        return min((day for day in days if day >= earliest), default=None)
    return None


def _days_with_ledgers(context: RunContext, earliest: Day) -> Iterator[Day]:
    for file in context.events.store.files(LEDGERS, after=f"{LEDGERS}/{earliest}"):
        with suppress(UsageError):  # a stray file
            yield parse_period(file.key.split("/")[1]).hours[0].day
