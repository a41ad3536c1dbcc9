"""What Dagster has loaded. The settings file may be edited at any time, but only a reload adds or removes an asset."""

from collections.abc import Sequence

from msgspec.structs import replace

from cx_pipeline.defs.partitions import first_day
from cx_pipeline.defs.reporting import GLUE_CATALOG
from cx_pipeline.derived.table import DownstreamTable
from cx_pipeline.pipeline.tables import downstream_tables
from cx_pipeline.run_context import EVENTS
from cx_pipeline.settings.model import Settings


class Loaded:
    def __init__(self, settings: Settings) -> None:
        self.settings = replace(settings, start=first_day(settings).date)
        self.tables = downstream_tables(settings)
        self._names = _asset_names(settings, self.tables)

    def known_tables(self, now: Settings) -> list[DownstreamTable]:
        """The tables as the settings are now, without those that have no asset yet."""
        known: dict[str, DownstreamTable] = {}
        for table in downstream_tables(now):
            if table.name in self._names and table.upstream in (EVENTS, *known):
                known[table.name] = table
        return list(known.values())

    def reload_notice(self, now: Settings) -> str:
        """Empty when the settings ask for the assets that are loaded."""
        names = _asset_names(now, downstream_tables(now))
        changes = {"add": names - self._names, "remove": self._names - names}
        listed = " and ".join(f"{verb} {', '.join(sorted(its))}" for verb, its in changes.items() if its)
        return listed and f"The settings {listed}. Reload the definitions, under Deployment in the UI."


def _asset_names(settings: Settings, tables: Sequence[DownstreamTable]) -> set[str]:
    names = {table.name for table in tables} | {crawl.name for crawl in settings.crawls}
    return names | {GLUE_CATALOG} if settings.catalog.glue_database else names
