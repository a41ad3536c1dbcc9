"""The tables that one set of settings asks for, besides `events`."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from msgspec.structs import replace as replace_settings

from cx_pipeline.derived.aggregates import measured_table
from cx_pipeline.derived.built_in import COUNTING_TABLES, built_in_tables
from cx_pipeline.derived.child_tables import child_table
from cx_pipeline.derived.search_index import SEARCH_INDEX_TABLE
from cx_pipeline.derived.table import DownstreamTable
from cx_pipeline.errors import SettingsError, did_you_mean
from cx_pipeline.fields.fixed_columns import FIXED_COLUMNS
from cx_pipeline.hours import Day, Hour, Period
from cx_pipeline.lake.lake import Lake
from cx_pipeline.lake.table import DAILY, HOURLY
from cx_pipeline.run_context import EVENTS
from cx_pipeline.settings.aggregates import FORMULA, AggregateSettings
from cx_pipeline.settings.model import Settings
from cx_pipeline.storage.local import LocalStore


def downstream_tables(settings: Settings) -> list[DownstreamTable]:
    """Each comes after its upstream table. Grok and the exports load only when used, since every query passes here."""
    tables: list[DownstreamTable] = [child_table(own, settings) for own in settings.child_tables]
    if settings.classifiers:
        from cx_pipeline.derived.classifiers import classifier_table

        tables += [
            classifier_table(own, settings.definitions_used(own.field, own.filter)) for own in settings.classifiers
        ]
    tables += [*built_in_tables(settings), SEARCH_INDEX_TABLE]
    tables += _in_order([_aggregate_table(own, settings) for own in settings.aggregates], tables)
    if settings.exports:
        from cx_pipeline.exports.table import export_tables

        tables += export_tables(settings)
    kept = dict.fromkeys(COUNTING_TABLES, settings.counts_retention)
    kept |= {aggregate.name: aggregate.retention for aggregate in settings.aggregates}
    kept |= {name: export.retention for name, export in settings.exports.items()}
    return [
        replace(
            table,
            retention=kept.get(table.name) or settings.retention,
            upstream_retention=kept.get(table.upstream) or settings.retention,
        )
        for table in tables
    ]


def days_that_read(hours: Iterable[Period], tables: Iterable[DownstreamTable]) -> list[Day]:
    """Those hours' own days, and any next day that has begun and looks back at one of them."""
    ahead, today = max((table.hours_before for table in tables), default=0), Hour.running().day
    own = {hour for period in hours for hour in period.hours}
    return sorted({hour.day for hour in own} | {day for hour in own if (day := (hour + ahead).day) <= today})


def check_tables(settings: Settings) -> None:
    """Works out each aggregate's and classifier's columns over an empty lake, which finds every mistake in them."""
    lake = Lake(LocalStore(Path()), settings.named_columns)
    empty = {EVENTS: lake.table(EVENTS).as_if_new(FIXED_COLUMNS, HOURLY)}
    for table in downstream_tables(replace_settings(settings, exports={})):
        schema = table.schema(empty[table.upstream])
        empty[table.name] = lake.table(table.name).as_if_new(schema, DAILY if table.daily else HOURLY)


def _aggregate_table(own: AggregateSettings, settings: Settings) -> DownstreamTable:
    table: DownstreamTable
    if own.sql is not None or any(measure.function == FORMULA for measure in own.parsed_measures.values()):
        from cx_pipeline.derived.sql_tables import sql_table  # it imports DuckDB

        table = sql_table(own)
    else:
        table = measured_table(own, has_fields=own.table in (EVENTS, *(child.name for child in settings.child_tables)))
    return replace(
        table,
        digest=table.digest
        + settings.definitions_used(own.filter, *(source for _, source in own.groups), *own.measures.values(), own.sql),
    )


def _in_order(aggregates: list[DownstreamTable], others: list[DownstreamTable]) -> list[DownstreamTable]:
    known, ordered = [EVENTS, *(table.name for table in others if not table.daily)], []
    while waiting := [table for table in aggregates if table.name not in known]:
        if not (ready := [table for table in waiting if table.upstream in known]):
            name, upstream = waiting[0].name, waiting[0].upstream
            raise SettingsError(
                f"The aggregate {name} reads the table {upstream!r}, which is no hourly table that can be built "
                f"before it.{did_you_mean(upstream, known)}"
            )
        ordered += ready
        known += [table.name for table in ready]
    return ordered
