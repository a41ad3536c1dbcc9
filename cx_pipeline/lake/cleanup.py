"""Deletes the files that no commit holds.

A file that must stay a while leaves a reminder in `_sweep/`, whose name says when to look at which hours again.
"""

import logging
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

from cx_pipeline.concurrency import map_requests, together
from cx_pipeline.errors import UsageError
from cx_pipeline.hours import HourRange, Period, joined_ranges, parse_period, team_of
from cx_pipeline.lake.data_files import STAGED
from cx_pipeline.lake.table import LEDGERS, Snapshot, Table, period_of
from cx_pipeline.lake.versions import OUR_NAME, version_text
from cx_pipeline.storage import StoredFile

SLACK_SECONDS = 60
"""A reminder that is no later than this is not written again."""

_ORPHAN_SECONDS = 86_400
_STAGED_SECONDS = 30 * 86_400
_REMINDERS = "_sweep"
_log = logging.getLogger(__name__)


class _Reminder(NamedTuple):
    key: str
    when: int
    hours: HourRange


def remind(table: Table, hours: HourRange, when: float) -> str:
    key = f"{_REMINDERS}/{int(when) + 1}_{hours.first}_{hours.last}"
    table.store.write(key, b"")
    return key


def clean_up(table: Table, hours: HourRange, keep_replaced: timedelta) -> None:
    """Cleans those hours, and any others that are due."""
    reminders = list(_reminders(table))
    due = [reminder.hours for reminder in reminders if reminder.when <= time.time()]
    _clean(table, reminders, [hours, *due], keep_replaced)


def finish_cleanups(table: Table, hours: HourRange, keep_replaced: timedelta) -> None:
    """Cleans what is due, and whichever of those hours a dead run may have left files in."""
    reminders = list(_reminders(table)) if table.open() else []
    wanted = [item.hours for item in reminders if item.when <= time.time() or hours.overlaps(item.hours)]
    _clean(table, reminders, wanted, keep_replaced)


def purge_files(table: Table, periods: Collection[Period], *, are_gone: bool = False) -> None:
    """Deletes those periods' replaced and staged files now. Of periods that `are_gone` for good, it deletes all."""
    names, teams = set(map(str, periods)), table.store.partition_values("team_id")
    ranges = joined_ranges(map(HourRange.of, periods))
    listed = [file for hours in ranges for file in _list(table, hours, teams) if _period_of_any(file.key) in names]
    current, now = table.refresh(), time.time()
    deadlines = _deadlines(listed, current, timedelta())
    table.store.delete(key for key, deadline in deadlines if are_gone or deadline <= now or key.endswith(STAGED))


def has_unheld_files(snapshot: Snapshot, period: Period) -> bool:
    listed = _data_files(snapshot, HourRange.of(period), snapshot.table.store.partition_values("team_id"))
    return any(file.key not in snapshot.log.files and file.key not in snapshot.log.removed_at for file in listed)


def missing_files(snapshot: Snapshot, keys: Collection[str]) -> set[str]:
    """Those of the data files that are not in storage."""
    if not keys:
        return set()
    hours = HourRange.spanning(parse_period(period) for period in set(map(period_of, keys)) if period)
    oldest = time.time() - _STAGED_SECONDS + _ORPHAN_SECONDS  # an older staged file could be deleted at any moment
    listed = _data_files(snapshot, hours, set(map(team_of, keys)))
    return set(keys) - {
        file.key
        for file in listed
        if file.key in snapshot.log.files or not file.key.endswith(STAGED) or file.modified > oldest
    }


def _data_files(snapshot: Snapshot, hours: HourRange, teams: Iterable[str]) -> list[StoredFile]:
    """What lies in those hours' folders, whether committed or not."""
    store, (first, last) = snapshot.table.store, hours.folders(daily="hr" not in snapshot.partitions)
    listings = map_requests(lambda team: list(store.files_between(f"team_id={team}", first, last)), teams)
    return [file for files in listings for file in files]


def _reminders(table: Table) -> Iterator[_Reminder]:
    for file in table.store.files(_REMINDERS):
        when, *periods = file.key.rpartition("/")[2].split("_")
        if when.isdecimal() and periods:
            with suppress(UsageError):
                yield _Reminder(file.key, int(when), HourRange.between(periods[0], periods[-1]))


def _clean(table: Table, reminders: list[_Reminder], ranges: list[HourRange], keep_replaced: timedelta) -> None:
    if not (ranges := joined_ranges(ranges)):
        return
    teams = table.store.partition_values("team_id")
    listings = [_list(table, hours, teams) for hours in ranges]
    # The table is refreshed after the listing, so that a file committed in between is known to be held.
    current, now = table.refresh(), time.time()
    expired, renewed = [], set()
    for hours, listed in zip(ranges, listings, strict=True):
        deadlines = dict(_deadlines(listed, current, keep_replaced))
        expired += [key for key, deadline in deadlines.items() if deadline <= now]
        if later := {key: deadline for key, deadline in deadlines.items() if deadline > now}:
            when = min(later.values())
            serving = (one.key for one in reminders if one.hours == hours and when <= one.when <= when + SLACK_SECONDS)
            renewed.add(next(serving, None) or remind(table, hours, when))
    table.store.delete(expired)
    # The reminders go last, so that they outlive a failure above.
    done = [item.key for item in reminders if any(hours.covers(item.hours) for hours in ranges)]
    table.store.delete(key for key in done if key not in renewed)
    if expired:
        _log.info("%s: deleted %d files that no commit holds.", table.name, len(expired))


def _list(table: Table, hours: HourRange, teams: list[str]) -> list[StoredFile]:
    first, last = hours.names(daily="hr" not in table.snapshot.partitions)
    data, ledgers = together(
        lambda: _data_files(table.snapshot, hours, teams), lambda: list(table.store.files_between(LEDGERS, first, last))
    )
    return [*data, *ledgers]


def _deadlines(listed: list[StoredFile], current: Snapshot, keep_replaced: timedelta) -> Iterator[tuple[str, float]]:
    """When each file that the table does not hold may go."""
    committed: dict[str, float] = {}
    unheld = []
    for file in listed:
        is_data, name = not file.key.startswith(LEDGERS), OUR_NAME.search(file.key)
        period = _period_of_any(file.key)
        version = version_text(current.version(period))
        if not is_data and name and name["own"] == version and name.start() == file.key.rindex("/") + 1:
            committed[period] = file.modified
        elif file.key not in current.log.files:
            unheld.append((file, period, is_data, name is None or name["base"] == version))
    for file, period, is_data, may_yet_be_committed in unheld:
        if (removed := current.log.removed_at.get(file.key)) is not None:
            yield file.key, removed + keep_replaced.total_seconds()
        elif file.key.endswith(STAGED):
            yield file.key, file.modified + _STAGED_SECONDS
        elif may_yet_be_committed:
            yield file.key, file.modified + _ORPHAN_SECONDS
        elif is_data and keep_replaced:
            yield file.key, committed.get(period, file.modified) + keep_replaced.total_seconds()
        else:
            yield file.key, 0


def _period_of_any(key: str) -> str:
    return key.split("/")[1] if key.startswith(LEDGERS) else period_of(key) or ""
