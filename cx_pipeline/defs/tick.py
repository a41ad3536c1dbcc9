"""One tick of a sensor, at a cost in requests and seconds that does not grow with the archive."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import pairwise

import dagster as dg
import msgspec

from cx_pipeline.defs.requests import Held, Lane, Requests
from cx_pipeline.hours import Day, Hour, HourRange, Period, parse_hour, team_of
from cx_pipeline.pipeline.status import HourStatus, LakeStatus
from cx_pipeline.run_context import RAW
from cx_pipeline.settings.section import digest_of

# Dagster ends a tick after 60 seconds, and then saves no cursor.
_PRESENT_SECONDS = 30
_ALL_SECONDS = 40
_FILES_A_STEP = 900  # for each team. S3 lists 1,000 keys in a request
_NEWEST_HOURS = 2
_LONGEST_DEBOUNCE = 3  # times `debounce`: an hour that never falls quiet is still built

Wanted = Callable[[HourStatus], bool]


class _Position(msgspec.Struct, omit_defaults=True):
    """How far a walk from the newest hour to the oldest has come."""

    next_hour: str = ""
    """Empty at the start."""
    step: int = 0
    """How many hours to list at once. 0 means all that are left."""


class _Cursor(msgspec.Struct, omit_defaults=True):
    present: _Position = msgspec.field(default_factory=_Position)
    history: _Position = msgspec.field(default_factory=_Position)
    current_commits: dict[str, int] = {}
    """The tables' commits when none was last found behind its upstream, under the settings with `digest`."""
    digest: str = ""


class Tick:
    def __init__(self, context: dg.SensorEvaluationContext, lake: LakeStatus, first_day: Day) -> None:
        self._started = time.monotonic()
        self.lake = lake
        self.settings = lake.context.settings
        self.partitions = HourRange(first_day.hours[0], Hour.running())
        self.requests = Requests(context.instance)
        self._window_start = Hour.containing(datetime.now(UTC) - self.settings.late_window)
        self._observations: list[dg.AssetObservation] = []
        self._looked_at: set[Period] = set()
        try:
            self._cursor = msgspec.json.decode(context.cursor or "{}", type=_Cursor)
        except msgspec.MsgspecError:  # the UI lets anyone edit it
            self._cursor = _Cursor()

    def result(self, quiet: str) -> dg.SensorResult:
        return dg.SensorResult(
            run_requests=self.requests.made,
            skip_reason=None if self.requests.made else self.requests.why_none(quiet),
            cursor=msgspec.json.encode(self._cursor).decode(),
            asset_events=[*self._observations],
        )

    def request_changed_files(self, oldest: Hour, wanted: Wanted) -> None:
        """Requests the wanted hours whose files are not those of `events`: all of the late window, and some history."""
        self.lake.context.events.open()  # before the listing, so that a build in between does not look like a change
        running, present, deadline = Hour.running(), self._cursor.present, self._started + _PRESENT_SECONDS
        if present.next_hour:  # the last tick ran out of time, and the newest hours must not wait for the rest
            self._step(_Position(step=_NEWEST_HOURS), running + (1 - _NEWEST_HOURS), running, wanted, deadline)
        while self._step(present, max(oldest, self._window_start), running, wanted, deadline) and present.next_hour:
            pass
        self._step(self._cursor.history, oldest, self._window_start + -1, wanted, self._started + _ALL_SECONDS)

    def request_stale_tables(self, daily: bool) -> None:
        """Requests the periods in which a table is behind its upstream or its settings. That needs no listing."""
        specs = [spec for spec in self.lake.downstream if spec.daily == daily]
        tables = {name: self.lake.tables[name] for spec in specs for name in (spec.upstream, spec.name)}
        cursor, digest = self._cursor, digest_of([self.settings.fields, *((spec.name, spec.digest) for spec in specs)])
        commits = cursor.current_commits
        if cursor.digest == digest and all(tables[name].is_at(number) for name, number in commits.items()):
            return
        self.lake.context.lake.open_all(tables.values())
        hours = self.lake.committed_hours(self.partitions, specs[0].upstream)
        periods: list[Period] = list(dict.fromkeys(hour.day if daily else hour for hour in reversed(hours)))
        stale = [period for period in periods if self.lake.stale_tables(period) or self.lake.files_to_rewrite(period)]
        # If all are staged, the run that should have committed them has died, and any other can.
        due = [period for period in stale if not self.lake.only_waits(period)] or stale[:1]
        self.requests.held.update([Held.STAGED] * (len(stale) - len(due)))
        for run in self._runs([period for period in due if period not in self._looked_at], periods):
            self._ask(run)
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

    def _step(self, position: _Position, oldest: Hour, newest: Hour, wanted: Wanted, deadline: float) -> bool:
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
        statuses = [
            self.lake.of_events(hour, files.get(hour, ()))
            for hour in sorted({*files, *self.lake.committed_hours(hours)}, reverse=True)
        ]
        held = [self._request(status) for status in statuses if status.is_behind and wanted(status)]
        if Held.NO_ROOM in held and last < self._window_start:
            position.next_hour = str(last)
            return False
        position.next_hour = str(last + -count) if count < left else ""
        return True

    def _request(self, status: HourStatus) -> Held | None:
        self._looked_at.add(status.hour)
        if status.hour not in self.partitions:
            return self.requests.hold(Held.BEFORE_PARTITIONS)
        if self._is_filling(status):
            return self.requests.hold(Held.FILLING)
        if (held := self._ask([status.hour], status.listing.fingerprint)) is None:
            self._observations.append(_observation(status))
        return held

    def _ask(self, periods: list[Period], inputs: int = 0) -> Held | None:
        """A rewrite is history's work even in the late window, since its hour already has all its events."""
        is_present = periods[0].hours[0] >= self._window_start and (
            inputs or not self.lake.files_to_rewrite(periods[0])
        )
        lane = Lane.DAYS if isinstance(periods[0], Day) else Lane.PRESENT if is_present else Lane.HISTORY
        return self.requests.ask(periods, lambda: self.lake.work_id(periods, inputs), lane)

    def _is_filling(self, status: HourStatus) -> bool:
        now, quiet_seconds = time.time(), self.settings.debounce.total_seconds()
        if not any(abs(now - file.modified) < quiet_seconds for file in status.listing.files):
            return False
        waiting_since = min((file.modified for file in self.lake.unread_files(status)), default=0)
        return now - waiting_since < _LONGEST_DEBOUNCE * quiet_seconds


def _observation(status: HourStatus) -> dg.AssetObservation:
    files = status.listing.files
    return dg.AssetObservation(
        RAW,
        partition=status.hour.partition_key,
        metadata={"files": len(files), "bytes": sum(file.size for file in files), "state": status.state.value},
        tags={"dagster/data_version": f"{status.listing.fingerprint:010x}"},
    )
