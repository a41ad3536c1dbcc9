"""One tick of a sensor, at a cost in requests and seconds that does not grow with the archive."""

import time
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cached_property
from itertools import pairwise

import dagster as dg
import msgspec

from cx_pipeline.defs.failed import FailedPeriods
from cx_pipeline.defs.loaded import Loaded
from cx_pipeline.defs.partitions import daily_partitions, hourly_partitions
from cx_pipeline.defs.reporting import GLUE_CATALOG, raw_materialization
from cx_pipeline.defs.requests import DAILY_JOB, HOURLY_JOB, LARGE_HOUR_JOB, Held, Lane, Requests
from cx_pipeline.hours import Day, Hour, HourRange, Period, parse_hour, team_of
from cx_pipeline.lake.versions import fingerprint
from cx_pipeline.pipeline.status import HourStatus, LakeStatus, State
from cx_pipeline.run_context import EVENTS, RAW, RunContext
from cx_pipeline.settings.section import digest_of

# Dagster ends a tick after 60 seconds, and then saves no cursor.
_PRESENT_SECONDS = 30
_HISTORY_SECONDS = 40
_ALL_SECONDS = 45
_FILES_A_STEP = 900  # for each team. S3 lists 1,000 keys in a request
_NEWEST_HOURS = 2
_FAILED = "its last run failed"
_MOST_RAW_EVENTS = 200  # Dagster stores them one by one, within the tick
_FAILED_HOURS_A_TICK = 8
_LONGEST_DEBOUNCE = 3  # times `debounce`: an hour that never falls quiet is still built


class _Position(msgspec.Struct, omit_defaults=True):
    """How far a walk from the newest hour to the oldest has come."""

    next_hour: str = ""
    """Empty at the start."""
    step: int = 0
    """How many hours to list at once. 0 means all that are left."""


class _Cursor(msgspec.Struct, omit_defaults=True):
    present: _Position = msgspec.field(default_factory=_Position)
    history: _Position = msgspec.field(default_factory=_Position)
    failed: str = ""
    """The failed hour that last had its turn."""
    current_commits: dict[str, int] = {}
    """The tables' commits when none was last found behind its upstream, under the settings with `digest`."""
    digest: str = ""


class Tick:
    def __init__(self, context: dg.SensorEvaluationContext, run: RunContext, loaded: Loaded) -> None:
        self._started = time.monotonic()
        self._context, self._loaded = context, loaded
        self.settings = run.settings
        self.lake = LakeStatus(run, loaded.known_tables(run.settings))
        self.partitions = HourRange(max(loaded.settings.first_day, run.settings.first_day).hours[0], Hour.running())
        self.requests = Requests(context.instance)
        self._window_start = Hour.containing(datetime.now(UTC) - self.settings.late_window)
        self._raw_events: list[dg.AssetMaterialization] = []
        self._looked_at: set[Period] = set()
        self._listed: set[Hour] = set()
        try:
            self._cursor = msgspec.json.decode(context.cursor or "{}", type=_Cursor)
        except msgspec.MsgspecError:  # the UI lets anyone edit it
            self._cursor = _Cursor()

    def result(self, quiet: str) -> dg.SensorResult:
        if notice := self._loaded.reload_notice(self.settings):
            self._context.log.warning(notice)
        reason = f"{notice} {self.requests.why_none('' if notice else quiet)}".strip()
        return dg.SensorResult(
            run_requests=self.requests.made,
            skip_reason=None if self.requests.made else reason,
            cursor=msgspec.json.encode(self._cursor).decode(),
            asset_events=[*self._raw_events[:_MOST_RAW_EVENTS]],
        )

    def request_hours(self, oldest: Hour, built: bool) -> None:
        """Requests the hours, built before or not, that have failed or whose files are not those of `events`.

        It looks at all of the late window, some history, and some of the failed hours in the rest.
        """
        self.lake.context.events.open()  # before the listing, so that a build in between does not look like a change
        running, present, deadline = Hour.running(), self._cursor.present, self._started + _PRESENT_SECONDS
        if present.next_hour:  # the last tick ran out of time, and the newest hours must not wait for the rest
            self._step(_Position(step=_NEWEST_HOURS), running + (1 - _NEWEST_HOURS), running, built, deadline)
        while self._step(present, max(oldest, self._window_start), running, built, deadline) and present.next_hour:
            pass
        self._step(self._cursor.history, oldest, self._window_start + -1, built, self._started + _HISTORY_SECONDS)
        # The walk through a large archive takes days, so failed hours have turns of their own.
        left = [hour for hour in self.failed_hours - self._listed if self._was_built(hour) == built]
        left.sort(key=lambda hour: (str(hour) < self._cursor.failed, hour), reverse=True)
        for hour in left[:_FAILED_HOURS_A_TICK]:
            self._step(_Position(), hour, hour, built, self._started + _ALL_SECONDS)
            if hour in self._listed:
                self._cursor.failed = str(hour)
        for notice in self.lake.stray_notices(self.partitions):
            self._context.log.warning(notice)

    def request_failed_days(self) -> None:
        """Those that are stale as well are left to `request_stale_tables`."""
        names = [table.name for table in self.lake.downstream if table.daily]
        failed = FailedPeriods(self._context.instance, names, daily_partitions(self._loaded.settings))
        for day in sorted(failed.assets_of, key=str, reverse=True):
            if day.hours[0] in self.partitions and not self.lake.is_stale(day):
                self._ask([day], _FAILED, fingerprint(failed.last_successes(day)))

    def request_stale_tables(self, daily: bool) -> None:
        """Requests the periods in which a table is behind its upstream or its settings. That needs no listing."""
        specs = [spec for spec in self.lake.downstream if spec.daily == daily]
        tables = {
            name: self.lake.tables[name] for spec in specs for name in (spec.upstream, *spec.also_reads, spec.name)
        }
        cursor, digest = self._cursor, digest_of([self.settings, *((spec.name, spec.digest) for spec in specs)])
        commits = cursor.current_commits
        if cursor.digest == digest and all(tables[name].is_at(number) for name, number in commits.items()):
            return
        self.lake.context.lake.open_all(tables.values())
        hours = self.lake.committed_hours(self.partitions, specs[0].upstream)
        periods: list[Period] = list(dict.fromkeys(hour.day if daily else hour for hour in reversed(hours)))
        stale = [period for period in periods if self.lake.is_stale(period)]
        # If all are staged, the run that should have committed them has died, and any other can.
        due = [period for period in stale if not self.lake.only_waits(period)] or stale[:1]
        self.requests.held.update([Held.STAGED] * (len(stale) - len(due)))
        for run in self._runs([period for period in due if period not in self._looked_at], periods):
            behind = ", ".join(self.lake.stale_tables(run[0]))
            self._ask(run, f"{behind} must be built again" if behind else "its files must be rewritten or deleted")
        snapshots = {name: snapshot for name, table in tables.items() if (snapshot := table.open())}
        is_current = not stale and len(snapshots) == len(tables)
        cursor.digest = digest if is_current else ""
        cursor.current_commits = {name: snapshot.log.number for name, snapshot in snapshots.items() if is_current}

    def _runs(self, due: list[Period], built: list[Period]) -> Iterator[list[Period]]:
        """History is rebuilt in ranges of stale hours. Both lists, and the runs, are newest first."""
        neighbours, run = dict(pairwise(built)), list[Period]()
        for period in due:
            if run and not (
                isinstance(period, Hour)
                and run[0].hours[0] < self._window_start
                and neighbours[run[-1]] == period
                and run[0].hours[0] - period < self.settings.hours_per_run
                and self.requests.is_in_flight(period) == self.requests.is_in_flight(run[0])
            ):
                yield run[::-1]
                run = []
            run.append(period)
        if run:
            yield run[::-1]

    def _step(self, position: _Position, oldest: Hour, newest: Hour, built: bool, deadline: float) -> bool:
        """Looks at the walk's next hours and moves on. False if it must come back to them."""
        last = parse_hour(position.next_hour) if position.next_hour else newest
        last = last if oldest <= last <= newest else newest
        left, files = last - oldest + 1, None
        while files is None:
            if left < 1 or time.monotonic() > deadline:
                position.next_hour = str(last) if left > 0 else ""
                return False
            count = min(position.step or left, left)
            hours = HourRange(last + (1 - count), last)
            files = self.lake.context.archive.try_files_in(hours, 2 * _FILES_A_STEP if count > 1 else None, deadline)
            position.step = max(1, count // 8)
        teams = Counter(team_of(file.key) for its_files in files.values() for file in its_files)
        position.step = max(1, min(8 * count, count * _FILES_A_STEP // max(teams.values(), default=1)))
        listed = {*files, *self.lake.committed_hours(hours), *(hour for hour in self.failed_hours if hour in hours)}
        self._listed |= listed
        statuses = [self.lake.of_events(hour, files.get(hour, ())) for hour in sorted(listed, reverse=True)]
        self._raw_events += [
            raw_materialization(one.hour, one.listing)
            for one in statuses
            if one.listing.files
            and self._was_built(one.hour) == built
            and one.hour in self.partitions
            and one.hour.partition_key not in self._shown_in_raw
        ]
        held = [self._request(one) for one in statuses if self._was_built(one.hour) == built and self._is_due(one)]
        if Held.NO_ROOM in held and last < self._window_start:
            position.next_hour = str(last)
            return False
        position.next_hour = str(last + -count) if count < left else ""
        return True

    def _is_due(self, status: HourStatus) -> bool:
        """A failed hour whose other tables are stale is left to `request_stale_tables`."""
        return status.is_behind or (status.hour in self.failed_hours and not self.lake.is_stale(status.hour))

    def _request(self, status: HourStatus) -> Held | None:
        self._looked_at.add(status.hour)
        if self._is_standing(status):
            return self.requests.hold(Held.STANDING)
        if status.hour not in self.partitions:
            return self.requests.hold(Held.BEFORE_PARTITIONS)
        if self._is_filling(status):
            return self.requests.hold(Held.FILLING)
        inputs = status.listing.fingerprint
        if not status.is_behind:  # the run will only turn the hour green, which may have been needed before
            inputs = fingerprint([inputs, *self._failed.last_successes(status.hour)])
        is_stale = status.state in (State.MISSING, State.STALE)
        return self._ask([status.hour], status.reason if is_stale else _FAILED, inputs, self.lake.is_large(status))

    def _ask(self, periods: list[Period], reason: str, inputs: int = 0, is_large: bool = False) -> Held | None:
        """A rewrite is history's work even in the late window, since its hour already has all its events."""
        is_present = periods[0].hours[0] >= self._window_start and (
            inputs or not self.lake.files_to_rewrite(periods[0])
        )
        lane = Lane.DAYS if isinstance(periods[0], Day) else Lane.PRESENT if is_present else Lane.HISTORY
        job = LARGE_HOUR_JOB if is_large else DAILY_JOB if lane is Lane.DAYS else HOURLY_JOB
        return self.requests.ask(periods, lambda: self.lake.work_id(periods, inputs), lane, reason, job)

    @cached_property
    def _shown_in_raw(self) -> set[str]:
        return self._context.instance.get_materialized_partitions(dg.AssetKey(RAW))

    @cached_property
    def _failed(self) -> FailedPeriods:
        names = [EVENTS, *(table.name for table in self.lake.downstream if not table.daily)]
        names += [GLUE_CATALOG] if self.settings.catalog.glue_database else []
        return FailedPeriods(self._context.instance, names, hourly_partitions(self._loaded.settings))

    @cached_property
    def failed_hours(self) -> set[Hour]:
        return {hour for hour in map(parse_hour, self._failed.assets_of) if hour in self.partitions}

    def _was_built(self, hour: Hour) -> bool:
        return bool(self.lake.version(EVENTS, hour))

    def _is_standing(self, status: HourStatus) -> bool:
        """History that no run has been asked to build."""
        if self._was_built(status.hour) or status.hour in self.failed_hours or status.state is State.UNREADABLE:
            return False
        earliest = time.time() - self.settings.catch_up.total_seconds()
        return not any(file.modified >= earliest for file in status.listing.files)

    def _is_filling(self, status: HourStatus) -> bool:
        now, quiet_seconds = time.time(), self.settings.debounce.total_seconds()
        if not any(abs(now - file.modified) < quiet_seconds for file in status.listing.files):
            return False
        waiting_since = min((file.modified for file in self.lake.unread_files(status)), default=0)
        return now - waiting_since < _LONGEST_DEBOUNCE * quiet_seconds
