"""The top level of the settings file."""

import re
from collections import Counter
from datetime import date
from typing import Annotated, Literal

from msgspec import Meta

from cx_pipeline.fields.named import BUILT_IN, NamedColumns
from cx_pipeline.hours import Day
from cx_pipeline.settings.aggregates import AggregateSettings, ErrorPatternSettings, is_column_name
from cx_pipeline.settings.alerts import AlertSettings
from cx_pipeline.settings.catalog import CatalogSettings
from cx_pipeline.settings.child_tables import ChildTableSettings
from cx_pipeline.settings.classifiers import RAW_DATA, ClassifierSettings
from cx_pipeline.settings.columns import ColumnSettings, check_free_name
from cx_pipeline.settings.crawls import CrawlSettings
from cx_pipeline.settings.dagster_names import check_crawl_name, check_hourly_name
from cx_pipeline.settings.exports import ExportSettings
from cx_pipeline.settings.fields import FieldSettings
from cx_pipeline.settings.large_hours import LargeHourSettings
from cx_pipeline.settings.privacy import PrivacySettings
from cx_pipeline.settings.rules import Rule
from cx_pipeline.settings.section import (
    Duration,
    Location,
    Retention,
    S3Connection,
    Section,
    check_table_name,
    digest_of,
)

BUILT_IN_TABLES = (
    "raw",
    "events",
    "severity_by_application",
    "volume_by_subsystem",
    "error_patterns",
    "field_usage",
    "daily_summary",
    "spikes",
    "search_index",
    "glue_catalog",
)
HOURS_PER_RUN = 24

_EARLIEST_DAY = date(2022, 1, 1)
_MOST_HOURS_PER_RUN = 24 * 31


class CatchUp(Duration):
    """A duration, or `"all"`."""


class Settings(Section, frozen=True, kw_only=True):
    lake: Location
    source: Location | None = None
    """Unset: the source that the lake has on record."""
    moved_from: Location | None = None
    """Confirms that the source which the lake has on record is now at `source`."""
    source_s3: S3Connection = S3Connection()
    lake_s3: S3Connection = S3Connection()

    start: date | None = None
    """Unset: Dagster's partitions start where the data does."""
    hours_per_run: Annotated[int, Meta(ge=1, le=_MOST_HOURS_PER_RUN)] = HOURS_PER_RUN
    catch_up: CatchUp = CatchUp(hours=48)
    late_window: Duration = Duration(hours=26)
    debounce: Duration = Duration(seconds=30)
    max_silence: Duration = Duration(hours=2)
    keep_replaced: Duration = Duration(hours=1)
    on_source_loss: Literal["retain", "mirror"] = "retain"
    skip_files: tuple[str, ...] = ()
    retention: Retention | None = None
    counts_retention: Retention | None = None
    """Of the built-in tables that hold no log text. Unset: `retention`."""

    fields: FieldSettings = FieldSettings()
    privacy: PrivacySettings = PrivacySettings()
    child_tables: tuple[ChildTableSettings, ...] = ()
    columns: dict[str, ColumnSettings] = {}
    classifiers: tuple[ClassifierSettings, ...] = ()
    aggregates: tuple[AggregateSettings, ...] = ()
    error_patterns: ErrorPatternSettings = ErrorPatternSettings()
    exports: dict[str, ExportSettings] = {}
    catalog: CatalogSettings = CatalogSettings()
    crawls: tuple[CrawlSettings, ...] = ()
    large_hours: LargeHourSettings = LargeHourSettings()
    alerts: tuple[AlertSettings, ...] = ()

    def __post_init__(self) -> None:
        if not self.max_silence:
            raise ValueError('max_silence cannot be zero. To allow any silence, give a long one, such as "520w"')
        for name in self.exports:
            check_table_name(name)
        for name in self.columns:
            check_free_name(name)
        for own in self.classifiers:
            if is_column_name(own.field) and own.field not in (RAW_DATA, *self.named_columns):
                raise ValueError(
                    f"The classifier {own.name} reads {own.field}, which is no field path or named column. "
                    f"A path starts with data, labels or metadata, as in data.{own.field}"
                )
        names = Counter([*BUILT_IN_TABLES, *self._own_tables, *(crawl.name for crawl in self.crawls), *self.exports])
        if repeated := [name for name, uses in names.items() if uses > 1]:
            raise ValueError(f"two tables are named {repeated[0]!r}. Rename one")
        if len({alert.name for alert in self.alerts}) < len(self.alerts):
            raise ValueError("two alerts have one name. Rename one")
        self._check_dagster_names()
        for name, export in self.exports.items():
            if taken := [
                table
                for table in names
                if table not in self.exports and export.destination.overlaps(f"{self.lake}/{table}")
            ]:
                raise ValueError(
                    f"The destination of export {name} overlaps the lake's table {taken[0]}. Choose another"
                )
        if self.source:
            self.check_outputs_avoid(self.source)

    def _check_dagster_names(self) -> None:
        exports = [name for name, export in self.exports.items() if export.is_surely_hourly]
        checks = {own.name: ["match_rate", "fields_found"] for own in self.classifiers} | {
            name: ["reject_rate"] for name in exports
        }
        checks |= {own.name: ["fields_found"] for sections in (self.aggregates, self.child_tables) for own in sections}
        for name in checks:
            check_hourly_name(name, checks)
        crawls = [crawl.name for crawl in self.crawls]
        for name in crawls:
            check_crawl_name(name, crawls)

    def lacks_table(self, name: str) -> bool:
        """True when runs with these settings do not build that table of the lake."""
        return name not in (*BUILT_IN_TABLES, *self._own_tables)

    @property
    def _own_tables(self) -> list[str]:
        return [own.name for sections in (self.child_tables, self.classifiers, self.aggregates) for own in sections]

    @property
    def named_columns(self) -> NamedColumns:
        return {**BUILT_IN, **{name: own.column for name, own in self.columns.items()}}

    def definitions_used(self, *texts: object) -> str:
        """Of the named columns that those settings may name. It belongs in their digest."""
        words = set(re.findall(r"(?<![\w.])\w+", " ".join(map(str, texts)).lower()))
        used = {name: column for name, column in self.named_columns.items() if name in words}
        return f"-{digest_of(used)}" if used else ""

    @property
    def rules(self) -> list[Rule]:
        """All that change events, in the order in which they are applied."""
        privacy = (
            rule._replace(context=self.definitions_used(rule.text)) if rule.action == "drop_events" else rule
            for rule in self.privacy.rules
        )
        return [*self.fields.rules, *privacy]

    @property
    def first_day(self) -> Day:
        """Nothing earlier is built."""
        return Day(self.start or _EARLIEST_DAY)

    def check_outputs_avoid(self, source: Location) -> None:
        """The source is only ever read."""
        outputs = {"The lake": self.lake}
        for name, export in self.exports.items():
            outputs[f"The destination of export {name}"] = export.destination
            outputs[f"The state_location of export {name}"] = export.state_location
            if export.batch_dir:
                outputs[f"The batch_dir of export {name}"] = export.batch_dir
        for what, location in outputs.items():
            if location.overlaps(source):
                raise ValueError(
                    f"{what} ({location}) overlaps the source ({source}), which is only ever read. "
                    "Choose a location outside it, or point the source at the folder that holds team_id=…"
                )


class SettingsWithoutFile(Settings, frozen=True, kw_only=True):
    """No settings file was found. The lake may have been built from one that asks for any table."""

    def lacks_table(self, name: str) -> bool:
        return False
