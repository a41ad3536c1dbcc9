"""A first look at an archive: where it is, how far back it goes, how large it is, and whether it can be read."""

from collections import deque
from contextlib import closing, suppress
from dataclasses import dataclass

from cx_pipeline.archive.listing import Archive
from cx_pipeline.archive.reading import ArchiveReader
from cx_pipeline.errors import NoArchiveError, StorageError, UnreadableFileError
from cx_pipeline.hours import Day, partition_folder
from cx_pipeline.settings.model import HOURS_PER_RUN
from cx_pipeline.storage import Store, StoredFile

_BYTES_PER_RUN = 6 * 10**9  # a quarter of an hour on one core, for the slowest kind of logs
_DAYS_MEASURED = 7
_FILES_TRIED = 3
_FOLDERS_SEARCHED = 100


@dataclass(frozen=True)
class Survey:
    first_day: Day
    last_day: Day
    files: int
    bytes: int
    estimated: bool
    """The files and bytes are scaled up from a few days."""
    largest_hour: int
    """In bytes, of the hours that were listed."""
    listed: list[StoredFile]

    @property
    def hours_per_run(self) -> int:
        return max(1, min(HOURS_PER_RUN, _BYTES_PER_RUN // max(1, self.largest_hour)))


def locate(location: Store) -> Archive:
    """The archive in one of its usual places, or else the only one further down."""
    try:
        return Archive.find(location)
    except NoArchiveError:
        found = _archives_below(location)
        if not found:
            raise
    if len(found) > 1:
        urls = ", ".join(store.url for store in found)
        raise NoArchiveError(f"{location.url} holds several archives: {urls}. Name one.")
    return Archive.find(found[0])


def other_archives(archive: Archive, around: Store) -> list[str]:
    """Coralogix writes each user-defined dataset as an archive of its own, in the same bucket."""
    return [store.url for store in _archives_below(around) if store.url != archive.store.url]


def _archives_below(location: Store) -> list[Store]:
    """Nearest first. Hidden and partition folders are not entered, and the tables of a lake are no archives."""
    found, waiting = [], deque([location])
    for _ in range(_FOLDERS_SEARCHED):
        if not waiting:
            break
        store = waiting.popleft()
        with suppress(StorageError):  # a shared bucket has folders that belong to others
            folders = store.folders()
            if "_delta_log" in folders:
                continue
            if any(name.startswith("team_id=") for name in folders):
                found.append(store)
            waiting += (store.child(name) for name in folders if name[:1] not in "._" and "=" not in name)
    return found


def survey(archive: Archive) -> Survey:
    teams_of = archive.days()
    days = list(teams_of)
    measured = days[:: -(-len(days) // _DAYS_MEASURED) or 1]
    listed = archive.list_folders(partition_folder(team, day) for day in measured for team in teams_of[day])
    files = [file for files in listed.values() for file in files]
    if not files:
        raise NoArchiveError(f"{archive.store.url} has teams, but no dt=…/hr=…/*.parquet below them yet.")
    _read_one(archive, sorted(files, key=lambda file: (file.cold, not file.size, file.size))[:_FILES_TRIED])
    scale = len(days) / len(measured)
    return Survey(
        days[0],
        days[-1],
        round(len(files) * scale),
        round(sum(file.size for file in files) * scale),
        scale > 1,
        max(sum(file.size for file in files) for files in listed.values()),
        files,
    )


def _read_one(archive: Archive, files: list[StoredFile]) -> None:
    """One broken file says little about access, so a few are tried."""
    for file in files:
        try:
            with closing(ArchiveReader(archive.store).batches([file])) as batches:
                next(batches, None)
        except UnreadableFileError:
            if file is files[-1]:
                raise
        else:
            return
