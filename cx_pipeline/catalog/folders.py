"""Finds partition folders without listing the files in them."""

import re
from collections.abc import Collection, Sequence

from cx_pipeline.archive.listing import Archive
from cx_pipeline.concurrency import map_requests
from cx_pipeline.errors import UsageError, did_you_mean
from cx_pipeline.hours import HourRange, partition_folder
from cx_pipeline.storage import Store


def only_teams(archive: Archive, teams: Collection[str]) -> Archive:
    """Limits the archive to those teams. If none is given, all are kept."""
    for team in teams:
        if team not in archive.teams:
            raise UsageError(f"The archive has no team {team!r}.{did_you_mean(team, archive.teams)}")
    return Archive(archive.store, sorted(set(teams))) if teams else archive


def archive_folders(archive: Archive, hours: HourRange) -> list[str]:
    days = [partition_folder(team, day) for day, teams in archive.days().items() if day in hours for team in teams]
    folders = _one_level_down(archive.store, "hr", days)
    times = (re.search(r"/dt=([^/]+)/hr=([01]\d|2[0-3])$", folder) for folder in folders)
    return [time.string for time in times if time and hours.holds_folder(time[1], time[2])]


def partition_folders(store: Store, names: Sequence[str]) -> list[str]:
    """Every `a=…/b=…` folder, for the names `a` and `b`."""
    folders = [""] if names else []
    for name in names:
        folders = _one_level_down(store, name, folders)
    return folders


def _one_level_down(store: Store, name: str, folders: list[str]) -> list[str]:
    """`name=` counts too: it holds an export's rows whose value is empty text."""
    listings = zip(folders, map_requests(store.folders, folders), strict=True)
    return [
        f"{folder}/{child}".lstrip("/")
        for folder, children in listings
        for child in children
        if child.startswith(f"{name}=")
    ]
