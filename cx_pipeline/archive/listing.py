"""Finds the archive's teams, hours and files."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Self

from cx_pipeline.concurrency import map_requests
from cx_pipeline.errors import NoArchiveError, UsageError
from cx_pipeline.hours import Day, Hour, HourRange, Period, parse_hour, parse_period, partition_folder
from cx_pipeline.storage import Store, StoredFile

COLUMNS = {"metadata": "src_obj__event_metadata", "labels": "src_obj__event_labels", "data": "src_obj__user_data"}
"""The archive's column for each root of a field path."""

_USUAL_PREFIXES = ("", "parquet/v1", "cx/parquet/v1")
_DATA_KEY = re.compile(r"team_id=[^/]+/dt=(\d{4}-\d\d-\d\d)/hr=(\d\d)/[^/_.][^/]*\.parquet")


class Archive:
    """The folder that holds `team_id=…`. Its teams are those of the moment it was found."""

    def __init__(self, store: Store, teams: list[str]) -> None:
        self.store = store
        self.teams = teams

    @classmethod
    def find(cls, location: Store) -> Self:
        for prefix in _USUAL_PREFIXES:
            store = location.child(prefix)
            if teams := store.partition_values("team_id"):
                return cls(store, teams)
        folders = location.folders()
        holds = f"It holds {', '.join(folders[:5])}." if folders else "It has no folders, or does not exist."
        raise NoArchiveError(
            f"No team_id=… folder is in {location.url}, nor in parquet/v1 or cx/parquet/v1 below it. {holds} "
            "Point the source at the folder that holds team_id=…, or run `cx-pipeline demo` to get a sample."
        )

    def afresh(self) -> "Archive":
        """With the teams of this moment."""
        return self.find(self.store)

    def files(self, hour: Hour) -> list[StoredFile]:
        """The hour's data files in every team, by key."""
        return self.files_by_hour([hour]).get(hour, [])

    def files_by_hour(self, periods: Iterable[Period]) -> dict[Hour, list[StoredFile]]:
        """One listing for each team and period. Hours with no data file are left out."""
        return self.list_folders(partition_folder(team, period) for period in periods for team in self.teams)

    def list_folders(self, folders: Iterable[str]) -> dict[Hour, list[StoredFile]]:
        found: dict[tuple[str, ...], list[StoredFile]] = defaultdict(list)
        for files in map_requests(lambda folder: list(self.store.files(folder)), folders):
            for file in files:
                if match := _DATA_KEY.fullmatch(file.key):
                    found[match.groups()].append(file)
        hours = {}
        for (day, hour), files in found.items():
            with suppress(UsageError):  # a folder such as hr=99 belongs to no hour
                hours[parse_hour(f"{day}T{hour}")] = sorted(files, key=lambda file: file.key)
        return hours

    def days(self) -> Mapping[Day, list[str]]:
        """Each day that has a folder, with its teams. Oldest first."""
        teams_of: dict[Day, list[str]] = defaultdict(list)
        listings = map_requests(lambda team: self.store.partition_values("dt", f"team_id={team}"), self.teams)
        for team, folders in zip(self.teams, listings, strict=True):
            for folder in folders:
                with suppress(UsageError):
                    if isinstance(day := parse_period(folder), Day):
                        teams_of[day].append(team)
        return dict(sorted(teams_of.items()))

    def files_in(self, hours: HourRange) -> dict[Hour, list[StoredFile]]:
        """Lists only the folders in range: whole days where it can, and single hours at the ends."""
        folders = []
        for day, teams in self.days().items():
            in_range = [hour for hour in day.hours if hour in hours]
            periods: list[Period] = [day] if len(in_range) > 2 else [*in_range]
            folders += [partition_folder(team, period) for period in periods for team in teams]
        return {hour: files for hour, files in sorted(self.list_folders(folders).items()) if hour in hours}
