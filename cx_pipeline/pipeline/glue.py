"""The raw archive, the lake's tables and the exports, as Athena should see them."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import polars as pl

from cx_pipeline.catalog import ddl
from cx_pipeline.catalog.folders import archive_folders, only_teams, partition_folders
from cx_pipeline.catalog.glue import GlueDatabase
from cx_pipeline.catalog.registrar import Change, Registrar
from cx_pipeline.catalog.tables import (
    PROJECTION_ENABLED,
    CatalogTable,
    delta_table,
    parquet_table,
    raw_table,
    with_projection,
)
from cx_pipeline.errors import SettingsError
from cx_pipeline.exports.export import Export
from cx_pipeline.exports.table import connected_export, folders_table
from cx_pipeline.hours import Hour, HourRange, partition_of
from cx_pipeline.lake.read import read_table
from cx_pipeline.lake.table import Table
from cx_pipeline.pipeline.tables import derivations
from cx_pipeline.run_context import EVENTS, RAW, RunContext

_HOURS_REPAIRED = 24
_EXAMPLE_BUCKET = "s3://your-bucket"


@dataclass(frozen=True)
class _Listing:
    table: CatalogTable
    folders: Callable[[], list[str]] = list
    """Finds its partitions."""

    @property
    def is_on_s3(self) -> bool:
        return self.table.location.startswith("s3://")


def sync_catalog(
    pipeline: RunContext, hours: HourRange, teams: Collection[str] = (), *, dry_run: bool = False
) -> list[Change]:
    """Registers every table, and its partitions in range. A table that fails does not stop the others."""
    settings = pipeline.settings
    if settings.catalog.glue_database is None:
        raise SettingsError("No Glue database is named. Give --database, or set glue_database in [catalog].")
    raw, *others = _listings(pipeline, hours, teams)
    if not any(listing.is_on_s3 for listing in (raw, *others)):
        raise SettingsError("Athena reads only S3, and both the source and the lake are local. Put them in a bucket.")
    bucket = settings.lake_s3 if settings.lake.is_s3 else settings.source_s3
    database = GlueDatabase(settings.catalog.glue_database, settings.catalog.connection(bucket))
    if (database.table(raw.table.name) or {}).get("Parameters", {}).get(PROJECTION_ENABLED) == "true":
        raw = replace(raw, table=with_projection(raw.table, pipeline.archive))  # or a new team would stay unseen
    registrar = Registrar(database, dry_run)
    return [
        registrar.register(listing.table, listing.folders())
        if listing.is_on_s3
        else Change(listing.table.name, "skip", notes=["It is not on S3, so Athena cannot read it."])
        for listing in (raw, *others)
    ]


def sync_hour(pipeline: RunContext, hour: Hour) -> list[Change]:
    """Covers the day before too: an hour that was built while Glue was down is not run again."""
    return sync_catalog(pipeline, HourRange(hour + -_HOURS_REPAIRED, hour))


def catalog_ddl(
    pipeline: RunContext, hours: HourRange, teams: Collection[str], projected: bool, warn: Callable[[str], None]
) -> Iterator[str]:
    """The statements that do what `sync_catalog` does, or that give the raw table a projection."""
    database = pipeline.settings.catalog.glue_database
    listings = list(_listings(pipeline, hours, teams))
    if local := [listing.table.name for listing in listings if not listing.is_on_s3]:
        warn(f"Athena reads only S3. Copy {', '.join(local)} to a bucket, and edit {_EXAMPLE_BUCKET} to match.")
    if unbuilt := [listing.table.name for listing in listings if listing.table.is_unbuilt]:
        warn(f"Athena accepts a lake table only once it is built. Not built yet: {', '.join(unbuilt)}.")
    if database:
        yield ddl.create_database(database)
    for listing in listings:
        table = listing.table
        if not listing.is_on_s3:
            table = replace(table, location=f"{_EXAMPLE_BUCKET}/{Path(table.location).name}/")
        if projected and listing is listings[0]:
            yield ddl.create_table(with_projection(table, only_teams(pipeline.archive, teams)), database)
        else:
            yield ddl.create_table(table, database)
            yield from ddl.add_partitions(table, database, listing.folders())


def _listings(pipeline: RunContext, hours: HourRange, teams: Collection[str]) -> Iterator[_Listing]:
    """The raw table comes first."""
    settings, archive = pipeline.settings, only_teams(pipeline.archive, teams)
    prefix = settings.catalog.table_prefix
    yield _Listing(raw_table(prefix + RAW, archive), partial(archive_folders, archive, hours))
    yield _Listing(delta_table(prefix + EVENTS, pipeline.events))
    for derivation in derivations(settings):
        if derivation.name not in settings.exports:
            yield _Listing(delta_table(prefix + derivation.name, derivation.table(pipeline)))
    for name in settings.exports:  # those that only `cx-pipeline partition` feeds are no derivations
        export = connected_export(pipeline, name)
        yield _Listing(
            parquet_table(prefix + name, export.location, export.arrow_schema, export.partition_columns),
            partial(_export_folders, export, folders_table(pipeline, name), hours),
        )


def _export_folders(export: Export, written: Table, hours: HourRange) -> list[str]:
    """An export's folders say nothing of source hours, so for a range its record of what it wrote is asked."""
    if hours == HourRange():
        return partition_folders(export.table, export.partition_columns)
    if not export.partition_columns or written.open() is None:
        return []
    wrote_files = pl.col("files") > 0
    rows = read_table(written, hours, lambda found: found.rows.filter(wrote_files).select("partition").collect())
    # Hours that were built under other dimensions have folders that are no partitions of today's table.
    return [
        folder
        for folder in rows["partition"].drop_nulls().unique().sort()
        if list(partition_of(f"{folder}/")) == export.partition_columns
    ]
