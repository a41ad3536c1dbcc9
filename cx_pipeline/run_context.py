"""The source and the lake that one set of settings names."""

from functools import cached_property

from cx_pipeline.archive.listing import Archive
from cx_pipeline.errors import LakeError, SettingsError
from cx_pipeline.lake.lake import Lake
from cx_pipeline.settings.model import Settings
from cx_pipeline.settings.section import Location
from cx_pipeline.storage import open_store

RAW = "raw"
EVENTS = "events"


class RunContext:
    """Cheap to make, and touches no storage until used. Make one for each run or tick: it remembers the teams."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.lake = Lake(open_store(settings.lake, settings.lake_s3))
        self.events = self.lake.table(EVENTS)

    @cached_property
    def archive(self) -> Archive:
        """Refuses a source other than the one that the lake was built from."""
        location = self.settings.source or self._recorded_source
        if location is None:
            raise SettingsError(
                "No source is set. Give --source, set CX_SOURCE, or write the settings with `cx-pipeline init URL`."
            )
        archive = Archive.find(open_store(location, self.settings.source_s3))
        recorded = self._recorded_source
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

    def claim_lake(self) -> None:
        """Records the source. Call it before the first write."""
        if self._recorded_source != self.archive.store.url:
            self.lake.record_source(self.archive.store.url)
            del self._recorded_source

    @cached_property
    def _recorded_source(self) -> str | None:
        return self.lake.recorded_source()
