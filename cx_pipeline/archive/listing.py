"""Finds the archive's teams, hours and files."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice, takewhile
from typing import Self

from cx_pipeline.concurrency import map_requests
from cx_pipeline.errors import NoArchiveError, UsageError
from cx_pipeline.hours import Day, Hour, HourRange, parse_hour, parse_period, partition_folder
from cx_pipeline.storage import Store, StoredFile

COLUMNS = {"metadata": "src_obj__event_metadata", "labels": "src_obj__event_labels", "data": "src_obj__user_data"}
"""The archive's column for each root of a field path."""

_USUAL_PREFIXES = ("", "parquet/v1", "cx/parquet/v1")
_LONGEST_SINGLE_LISTING = 48  # hours
_DATA_KEY = re.compile(r"team_id=[^/]+/dt=(\d{4}-\d\d-\d\d)/hr=(\d\d)/[^/_.][^/]*\.(?i:parquet)")
_VISIBLE_PARQUET = re.compile(r"(?:[^/_.][^/]*/)*[^/_.][^/]*\.parquet", re.IGNORECASE)
_INSIDE_ARCHIVE = re.compile(r"(.*)/team_id=([^/]+)(?:/dt=([^/]+)(?:/hr=([^/]+))?)?")
_DAY_OR_HOUR_FOLDER = re.compile("(dt|hr)=")
_TEAM_FOLDER = re.compile(r"team_?id", re.IGNORECASE)


class Archive:
    """The folder that holds `team_id=…`. Its teams are those of the moment it was found."""

    def __init__(self, store: Store, teams: list[str]) -> None:
        self.store = store
        self.teams = teams
        self._strays: set[str] = set()
        self._odd_folders: set[str] = set()

    @classmethod
    def find(cls, location: Store) -> Self:
        for prefix in _USUAL_PREFIXES if not location.url.lower().endswith(".parquet") else ():
            store = location.child(prefix)
            if teams := store.partition_values("team_id"):
                return cls(store, teams)
        raise NoArchiveError(_why_no_archive(location))

    def afresh(self) -> "Archive":
        """With the teams of this moment."""
        return self.find(self.store)

    def list_folders(self, folders: Iterable[str]) -> dict[Hour, list[StoredFile]]:
        return self._by_hour(map_requests(lambda folder: list(self.store.files(folder)), folders))

    def days(self) -> Mapping[Day, list[str]]:
        """Each day that has a folder, with its teams. Oldest first."""
        teams_of: dict[Day, list[str]] = defaultdict(list)
        listings = map_requests(lambda team: self.store.partition_values("dt", f"team_id={team}"), self.teams)
        for team, folders in zip(self.teams, listings, strict=True):
            for folder in folders:
                with suppress(UsageError):
                    if isinstance(day := parse_period(folder), Day) and str(day) == folder:
                        teams_of[day].append(team)
                        continue
                self._odd_folders.add(f"team_id={team}/dt={folder}")
        return dict(sorted(teams_of.items()))

    def files_in(self, hours: HourRange) -> dict[Hour, list[StoredFile]]:
        """The data files of each hour in range that has any. A long range is listed day by day, side by side."""
        if hours.first and hours.last and hours.last <= hours.first + _LONGEST_SINGLE_LISTING:
            return self._by_hour(map_requests(lambda team: list(self._team_files(team, hours)), self.teams))
        days = [partition_folder(team, day) for day, teams in self.days().items() if day in hours for team in teams]
        return {hour: files for hour, files in self.list_folders(days).items() if hour in hours}

    def try_files_in(self, hours: HourRange, most: int | None, deadline: float) -> dict[Hour, list[StoredFile]] | None:
        """Like `files_in`, in one listing for each team. None once a team has over `most` files, or time is up."""

        def list_team(team: str) -> list[StoredFile] | None:
            files: list[StoredFile] = []
            listing = self._team_files(team, hours)
            while time.monotonic() < deadline and (most is None or len(files) <= most):
                if (file := next(listing, None)) is None:
                    return files
                files.append(file)
            return None

        listings = map_requests(list_team, self.teams)
        return None if None in listings else self._by_hour(filter(None, listings))

    def _team_files(self, team: str, hours: HourRange) -> Iterator[StoredFile]:
        return self.store.files_between(f"team_id={team}", *hours.folders())

    def strays(self, everywhere: bool) -> list[str]:
        """The Parquet files that belong to no hour: those that listings have met, or also those beside the days."""

        def beside_days(team: str) -> list[StoredFile]:
            folder = f"team_id={team}"
            before = takewhile(lambda file: file.key < f"{folder}/dt=", self.store.files(folder))
            return [*before, *self.store.files(folder, after=f"{folder}/dt>")]

        if everywhere:
            teams = {name for name in self.store.folders() if _TEAM_FOLDER.match(name)}
            self.list_folders(self._odd_folders | (teams - {f"team_id={team}" for team in self.teams}))
            self._by_hour(map_requests(beside_days, self.teams))
        return sorted(filter(_VISIBLE_PARQUET.fullmatch, self._strays))

    def _by_hour(self, listings: Iterable[list[StoredFile]]) -> dict[Hour, list[StoredFile]]:
        """Oldest hour first, and each hour's files by key."""
        found: dict[str, list[StoredFile]] = defaultdict(list)
        for file in chain.from_iterable(listings):
            found["T".join(match.groups()) if (match := _DATA_KEY.fullmatch(file.key)) else ""].append(file)
        hours = {}
        for name, files in sorted(found.items()):
            try:
                hours[parse_hour(name)] = sorted(files, key=lambda file: file.key)
            except UsageError:  # such as hr=9 or hr=99
                self._strays.update(file.key for file in files)
        return hours


def _why_no_archive(location: Store) -> str:
    layout = "team_id=ID/dt=YYYY-MM-DD/hr=HH/*.parquet"
    if inside := _INSIDE_ARCHIVE.match(location.url):
        root, team, day, hour = inside.groups()
        period = "T".join(filter(None, [day, hour]))
        narrowing = f"--from {period} --to {period}" if day else f"--team {team} in a query"
        return f"{location.url} is a part of an archive. Give {root}, which holds {layout}, and use {narrowing}."
    is_file = location.url.lower().endswith(".parquet")
    folders = [] if is_file else location.folders()
    if is_file or any(map(_DAY_OR_HOUR_FOLDER.match, folders)) or (not folders and _has_parquet(location)):
        return (
            f"{location.url} is not in the archive's folders, which alone tell each file's team and hour. Put its "
            f"files below a folder as {layout}, and give that folder. `aws s3 sync` from above team_id=… keeps them so."
        )
    holds = f"It holds {', '.join(folders[:5])}." if folders else "It has no folders, or does not exist."
    return (
        f"No team_id=… folder is in {location.url}, nor in parquet/v1 or cx/parquet/v1 below it. {holds} "
        f"Point the source at the folder that holds {layout}, or run `cx-pipeline demo` to get a sample."
    )


def _has_parquet(location: Store) -> bool:
    return any(file.key.lower().endswith(".parquet") for file in islice(location.files(), 1000))
