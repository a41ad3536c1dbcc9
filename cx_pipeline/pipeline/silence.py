"""Notices when files stop arriving. An hour without files is never behind, so nothing else would."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import chain, islice

from cx_pipeline.archive.listing import Archive
from cx_pipeline.concurrency import map_requests
from cx_pipeline.errors import UsageError
from cx_pipeline.hours import ONE_HOUR, Hour, HourRange, parse_hour, partition_folder
from cx_pipeline.run_context import RunContext
from cx_pipeline.storage import StoredFile

_RETIRED_AFTER = timedelta(days=7)
"""A team that has been silent for this long is taken to be gone for good."""
_MOST_HOURS_TRIED = 3
_MOST_LATE_FILES = 2000


@dataclass(frozen=True)
class Silence:
    now: datetime
    max_silence: timedelta
    last_arrivals: Mapping[str, datetime]
    """Of each team that has a file. For a team that is not silent, it may be any arrival within `max_silence`."""

    @property
    def is_total(self) -> bool:
        """No team has had a file for `max_silence`. That is a fault however long it lasts."""
        return all(self.now - arrival > self.max_silence for arrival in self.last_arrivals.values())

    @property
    def silent_teams(self) -> dict[str, datetime]:
        """Those that have fallen silent and are not retired yet, with their last arrivals."""
        return {
            team: arrival
            for team, arrival in self.last_arrivals.items()
            if _is_newly_silent(self.now - arrival, self.max_silence)
        }

    def notice_of(self, team: str) -> str:
        return f"Team {team} has fallen silent: its last file arrived {self._when(self.last_arrivals[team])}."

    def notices(self) -> list[str]:
        lines = list(map(self.notice_of, self.silent_teams))
        if self.is_total:
            last = max(self.last_arrivals.values(), default=None)
            found = f"The last one arrived {self._when(last)}." if last else "The source has none."
            lines.append(
                f"No file has arrived for longer than max_silence ({_spelt(self.max_silence)}). {found} "
                "Check what writes the archive, or raise max_silence in the settings."
            )
        return lines

    def _when(self, arrival: datetime) -> str:
        return f"at {arrival:%Y-%m-%dT%H:%M}Z, {_spelt(self.now - arrival)} ago"


def read_silence(context: RunContext) -> Silence:
    """Takes three listings for each team, and up to three more for one that looks silent."""
    archive, settings, now = context.archive, context.settings, datetime.now(UTC)

    def last_arrival(team: str) -> datetime | None:
        own, newest, arrival = Archive(archive.store, [team]), Hour.containing(now), None
        for newest in islice(_past_hours(own, team, now), _MOST_HOURS_TRIED):  # on disk, expiry leaves empty folders
            if arrival := _latest(own.list_folders([partition_folder(team, newest)]).values()):
                break
        if arrival and not _is_newly_silent(now - arrival, settings.max_silence):
            return arrival
        # A feed that is catching up writes to earlier hours, and one with a wrong clock to later ones.
        around = HourRange(newest + -math.ceil(settings.late_window / ONE_HOUR), None)
        return _latest((own.try_files_in(around, _MOST_LATE_FILES, math.inf) or {}).values()) or arrival

    arrivals = zip(archive.teams, map_requests(last_arrival, archive.teams), strict=True)
    return Silence(now, settings.max_silence, {team: arrival for team, arrival in arrivals if arrival})


def _is_newly_silent(quiet_for: timedelta, max_silence: timedelta) -> bool:
    return max_silence < quiet_for <= max_silence + _RETIRED_AFTER


def _past_hours(archive: Archive, team: str, now: datetime) -> Iterator[Hour]:
    """Those that have begun and have a folder, newest first."""
    for day in reversed([day for day in archive.days() if day.date <= now.date()]):
        for name in reversed(archive.store.partition_values("hr", partition_folder(team, day))):
            with suppress(UsageError):  # a folder such as hr=99 belongs to no hour
                if (hour := parse_hour(f"{day}T{name}")).start <= now:
                    yield hour


def _latest(hours: Iterable[list[StoredFile]]) -> datetime | None:
    return max((datetime.fromtimestamp(file.modified, UTC) for file in chain.from_iterable(hours)), default=None)


def _spelt(duration: timedelta) -> str:
    """Its two largest units, such as `1d 3h`."""
    hours, seconds = divmod(duration.seconds, 3600)
    counts = {"d": duration.days, "h": hours, "m": seconds // 60, "s": seconds % 60}
    return " ".join([f"{count}{unit}" for unit, count in counts.items() if count][:2]) or "0s"
