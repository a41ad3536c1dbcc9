"""The raw archive, the lake's tables and the exports, as Athena should see them."""

from collections.abc import Callable, Collection, Iterator, Sequence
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
from cx_pipeline.catalog.views import create_view
from cx_pipeline.derived.search_index import SEARCH_INDEX
from cx_pipeline.errors import SettingsError
from cx_pipeline.exports.export import Export
from cx_pipeline.exports.table import connected_export, folders_table
from cx_pipeline.hours import Hour, HourRange, partition_of
from cx_pipeline.lake.read import read_table, select
from cx_pipeline.lake.table import Table
from cx_pipeline.pipeline.tables import downstream_tables
from cx_pipeline.run_context import EVENTS, RAW, RunContext

_HOURS_REPAIRED = 24
_EXAMPLE_BUCKET = "s3://your-bucket"


@dataclass(frozen=True)
class _Entry:
    table: CatalogTable
    folders: Callable[[], list[str]] = list
    """Finds its partitions."""

    @property
    def is_on_s3(self) -> bool:
        return self.table.location.startswith("s3://")


def sync_catalog(
    context: RunContext, hours: HourRange, teams: Collection[str] = (), *, dry_run: bool = False
) -> list[Change]:
    """Registers every table, and its partitions in range. A table that fails does not stop the others."""
    settings = context.settings
    if settings.catalog.glue_database is None:
        raise SettingsError("No Glue database is named. Give --database, or set glue_database in [catalog].")
    raw, *others = _entries(context, hours, teams)
    if not any(entry.is_on_s3 for entry in (raw, *others)):
        raise SettingsError("Athena reads only S3, and both the source and the lake are local. Put them in a bucket.")
    bucket = (settings.lake, settings.lake_s3) if settings.lake.is_s3 else (raw.table.location, settings.source_s3)
    database = GlueDatabase.beside(settings.catalog.glue_database, settings.catalog, *bucket)
    if (database.table(raw.table.name) or {}).get("Parameters", {}).get(PROJECTION_ENABLED) == "true":
        raw = replace(raw, table=with_projection(raw.table, context.archive))  # or a new team would stay unseen
    registrar = Registrar(database, dry_run)
    return [
        registrar.register(entry.table, entry.folders())
        if entry.is_on_s3
        else Change(entry.table.name, "skip", notes=["It is not on S3, so Athena cannot read it."])
        for entry in (raw, *others)
    ]


def sync_built_hours(context: RunContext, hours: Sequence[Hour]) -> list[Change]:
    """Covers the day before too: an hour that was built while Glue was down is not run again."""
    return sync_catalog(context, HourRange(min(hours) + -_HOURS_REPAIRED, max(hours)))


def catalog_ddl(
    context: RunContext, hours: HourRange, teams: Collection[str], projected: bool, warn: Callable[[str], None]
) -> Iterator[str]:
    """The statements that do what `sync_catalog` does, or that give the raw table a projection."""
    database = context.settings.catalog.glue_database
    entries = list(_entries(context, hours, teams))
    if local := [entry.table.name for entry in entries if not entry.is_on_s3]:
        warn(f"Athena reads only S3. Copy {', '.join(local)} to a bucket, and edit {_EXAMPLE_BUCKET} to match.")
    if unbuilt := [entry.table.name for entry in entries if entry.table.is_unbuilt]:
        warn(f"Athena accepts a lake table only once it is built. Not built yet: {', '.join(unbuilt)}.")
    if database:
        yield ddl.create_database(database)
    for entry in entries:
        table = entry.table
        if not entry.is_on_s3:
            table = replace(table, location=f"{_EXAMPLE_BUCKET}/{Path(table.location).name}/")
        if projected and entry is entries[0]:
            yield ddl.create_table(with_projection(table, only_teams(context.archive, teams)), database)
        else:
            yield ddl.create_table(table, database)
            yield from ddl.add_partitions(table, database, entry.folders())
    for name in (EVENTS, *(child.name for child in context.settings.child_tables)):
        if snapshot := context.lake.table(name).open():
            columns, resolver = [*snapshot.schema, *snapshot.partitions], select(snapshot.table, HourRange()).resolver
            yield create_view(context.settings.catalog.table_prefix + name, database, columns, resolver)


def _entries(context: RunContext, hours: HourRange, teams: Collection[str]) -> Iterator[_Entry]:
    """The raw table comes first."""
    settings, archive = context.settings, only_teams(context.archive, teams)
    prefix = settings.catalog.table_prefix
    yield _Entry(raw_table(prefix + RAW, archive), partial(archive_folders, archive, hours))
    yield _Entry(delta_table(prefix + EVENTS, context.events))
    for spec in downstream_tables(settings):
        if spec.name not in (*settings.exports, SEARCH_INDEX):
            yield _Entry(delta_table(prefix + spec.name, spec.table(context)))
    for name in settings.exports:  # also those that only `cx-pipeline partition` feeds
        export = connected_export(context, name)
        yield _Entry(
            parquet_table(prefix + name, export.location, export.arrow_schema, export.partition_columns),
            partial(_export_folders, export, folders_table(context, name), hours),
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
