"""One run's view of the source and the lake."""

from functools import cached_property
from typing import Any

from cx_pipeline.archive.listing import Archive
from cx_pipeline.errors import LakeError, SettingsError
from cx_pipeline.hours import Hour, HourRange
from cx_pipeline.lake.lake import FORMAT, Lake, LakeRecord
from cx_pipeline.lake.table import Snapshot
from cx_pipeline.settings.model import Settings
from cx_pipeline.settings.section import Location
from cx_pipeline.storage import StoredFile, open_store

RAW = "raw"
EVENTS = "events"


class RunContext:
    """Holds the tables that a run, a tick or a query has opened, with their versions, and the source's listing.

    It touches no storage until it is asked, and then asks storage only once. A table follows its own commits.
    After a conflict or a vanished file, `refresh` makes everything be looked at again.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.lake = Lake(open_store(settings.lake, settings.lake_s3), settings.named_columns)
        self.events = self.lake.table(EVENTS)
        self.written_ahead: dict[str, Any] = {}
        """By table, what other steps of the run have written of a large hour. The table's build takes it from here."""
        self._archive: Archive | None = None
        self._listed_hours: HourRange | None = None
        self._listed_files: dict[Hour, list[StoredFile]] = {}
        self._listed_after: Snapshot | None = None

    def refresh(self) -> None:
        self.lake.expire()
        self._archive = self._listed_hours = None

    @property
    def archive(self) -> Archive:
        """Refuses a source other than the one that the lake was built from."""
        if self._archive is None:
            self._archive = self._find_archive()
        return self._archive

    def list_source(self, hours: HourRange) -> dict[Hour, list[StoredFile]]:
        """The files of each hour in range that has any, listed after `events` was last opened or changed."""
        snapshot = self.events.open()
        if snapshot is not self._listed_after or not (self._listed_hours and self._listed_hours.covers(hours)):
            self._archive = archive = self._archive.afresh() if self._archive else self.archive
            self._listed_files = archive.files_in(hours)
            self._listed_hours, self._listed_after = hours, snapshot
        return {hour: files for hour, files in self._listed_files.items() if hour in hours}

    def source_files(self, hour: Hour) -> list[StoredFile]:
        """From the last listing, if that covered the hour."""
        if not (self._listed_hours and hour in self._listed_hours):
            self.list_source(HourRange.of(hour))
        return self._listed_files.get(hour, [])

    def claim_lake(self) -> None:
        """Records the source and the format, which keeps older releases out. Call it before the first write."""
        if self._record != (record := LakeRecord(self.archive.store.url, FORMAT)):
            self.lake.write_record(record)
            self._record = record

    def _find_archive(self) -> Archive:
        recorded = self._record.source if self._record else None
        location = self.settings.source or recorded
        if location is None:
            raise SettingsError(
                "No source is set. Give --source, set CX_SOURCE, or write the settings with `cx-pipeline init URL`."
            )
        archive = Archive.find(open_store(location, self.settings.source_s3))
        if recorded not in (None, archive.store.url) and self.settings.moved_from != recorded:
            raise LakeError(
                f"The lake at {self.settings.lake} was built from {recorded}, not from {archive.store.url}. "
                f'Use another lake or, if the archive has moved, confirm it with moved_from = "{recorded}" '
                "in the settings."
            )
        if self.settings.source is None:
            try:
                self.settings.check_outputs_avoid(Location(location))
            except ValueError as error:
                raise SettingsError(f"{error}.") from None
        return archive

    @cached_property
    def _record(self) -> LakeRecord | None:
        return self.lake.record()
