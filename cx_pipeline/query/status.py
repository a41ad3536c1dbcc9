"""How far the lake is behind the archive."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from cx_pipeline.concurrency import map_requests
from cx_pipeline.hours import Hour, HourRange, Period, team_of
from cx_pipeline.pipeline.status import HourStatus, LakeStatus, State
from cx_pipeline.run_context import RunContext
from cx_pipeline.settings.model import Settings

_WAITING = "waiting"


@dataclass(frozen=True)
class StatusRow:
    period: Period
    state: str
    reason: str
    files: int = 0
    bytes_to_read: int = 0
    bytes_to_rewrite: int = 0
    changes_answers: bool = True
    teams: frozenset[str] = frozenset()
    """Those that have files to read, if nothing else is due."""

    def concerns(self, teams: Sequence[str]) -> bool:
        return not teams or not self.teams or not self.teams.isdisjoint(teams)

    @classmethod
    def stale(cls, period: Period, tables: Sequence[str]) -> Self:
        return cls(period, State.STALE.value, f"{', '.join(tables)} must be built again")


@dataclass(frozen=True)
class Status:
    range: HourRange
    hours: list[StatusRow]
    """Those that have files or a commit."""
    stale_days: list[StatusRow]
    notices: list[str]

    @property
    def rows(self) -> list[StatusRow]:
        return self.hours + self.stale_days

    @property
    def behind(self) -> list[StatusRow]:
        return [row for row in self.rows if row.state not in (State.BUILT, State.EXPIRED, _WAITING)]


def read_status(settings: Settings, hours: HourRange, find_lost: bool = False) -> Status:
    lake_status, running = LakeStatus(RunContext(settings)), Hour.running()
    shown = HourRange(hours.first or settings.first_day.hours[0], hours.last)
    statuses = lake_status.of_range(shown)
    behind = [status for status in statuses if status.is_behind]
    unread = dict(zip((status.hour for status in behind), map_requests(lake_status.unread_files, behind), strict=True))

    lost = lake_status.lost_files(shown) if find_lost else {}

    def row(status: HourStatus) -> StatusRow:
        state, reason = str(status.state), status.reason
        if status.is_behind and status.hour > running:
            state, reason = _WAITING, "it has not begun"
        to_read = sum(file.size for file in unread.get(status.hour, ()))
        to_rewrite = sum(
            lake_status.context.events.snapshot.size(key) for key in lake_status.files_to_rewrite(status.hour)
        )
        files, teams = len(status.listing.files), frozenset(team_of(file.key) for file in unread.get(status.hour, ()))
        teams = frozenset() if teams and lake_status.is_stale(status.hour) else teams
        return StatusRow(status.hour, state, reason, files, to_read, to_rewrite, status.changes_answers, teams)

    stale_days = [
        StatusRow.stale(day, tables)
        for day in sorted({status.hour.day for status in statuses})
        if (tables := lake_status.stale_tables(day))
    ]
    rows = {one.period: one for one in (*map(row, statuses), *stale_days)}
    for period, (url, *others) in lost.items():
        gone = f"{url} and {len(others):,} more are gone" if others else f"{url} is gone"
        reason = f"{gone}. Put it back, or restore what the source still has with `cx-pipeline run --force`"
        rows[period] = replace(rows.get(period, StatusRow(period, "", "")), state=State.DAMAGED.value, reason=reason)
    return Status(
        shown,
        [one for one in rows.values() if isinstance(one.period, Hour)],
        [one for one in rows.values() if not isinstance(one.period, Hour)],
        lake_status.stray_notices(shown),
    )
