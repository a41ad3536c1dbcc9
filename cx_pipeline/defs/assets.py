"""The raw archive, and an asset for each table.

All hourly tables are one step, and so are all daily ones. In a run over a range, that lets a bad hour fail alone: with
a step for each table, Dagster would skip the steps downstream for every hour.
"""

import warnings
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import dagster as dg
from pydantic import Field

from cx_pipeline.archive.listing import COLUMNS
from cx_pipeline.defs.liveness import heartbeat
from cx_pipeline.defs.loaded import Loaded
from cx_pipeline.defs.partitions import daily_partitions, hourly_partitions
from cx_pipeline.defs.reporting import GLUE_CATALOG, Event, RunReport
from cx_pipeline.defs.resources import PIPELINE, working
from cx_pipeline.derived.table import DownstreamTable
from cx_pipeline.events.table import EVENTS_TABLE
from cx_pipeline.hours import parse_period
from cx_pipeline.pipeline.build import build_periods
from cx_pipeline.run_context import RAW
from cx_pipeline.settings.model import Settings
from cx_pipeline.table_spec import TableSpec

_DAYS_PER_RUN = 31


class BuildConfig(dg.Config):
    force: bool = Field(default=False, description="Build again even if nothing has changed. Retained rows stay.")


def raw_archive(settings: Settings) -> dg.AssetSpec:
    columns = [
        dg.TableColumn(name, "String", description=f"JSON text: the `{root}` fields") for root, name in COLUMNS.items()
    ]
    return dg.AssetSpec(
        RAW,
        description="The log archive as Coralogix or IBM Cloud Logs writes it: one row for each event. Only ever read.",
        group_name="archive",
        kinds={"parquet", *(["s3"] if settings.source and settings.source.is_s3 else [])},
        partitions_def=hourly_partitions(settings),
        metadata={"dagster/uri": str(settings.source or ""), "dagster/column_schema": dg.TableSchema(columns)},
    )


def hourly_assets(loaded: Loaded) -> dg.AssetsDefinition:
    settings, tables = loaded.settings, _tables_of_step(loaded.tables, daily=False)
    freshness = dg.FreshnessPolicy.time_window(fail_window=timedelta(hours=3), warn_window=timedelta(minutes=90))
    specs = [_spec(EVENTS_TABLE, freshness_policy=freshness), *map(_spec, tables[1:])]
    if database := settings.catalog.glue_database:
        description = (
            f"One table in the Glue database `{database}` for the archive, each lake table and each export, "
            "with the hour's partitions."
        )
        specs.append(
            dg.AssetSpec(
                GLUE_CATALOG, deps=specs, description=description, group_name="catalog", kinds={"aws", "athena"}
            )
        )
    return _step(loaded, tables, specs, hourly_partitions(settings), settings.hours_per_run)


def daily_assets(loaded: Loaded) -> dg.AssetsDefinition:
    tables = _tables_of_step(loaded.tables, daily=True)
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        hours_so_far = dg.TimeWindowPartitionMapping(allow_nonexistent_upstream_partitions=True)
    specs = [_spec(table, hours_so_far) for table in tables]
    return _step(loaded, tables, specs, daily_partitions(loaded.settings), _DAYS_PER_RUN)


def _tables_of_step(downstream: Sequence[DownstreamTable], daily: bool) -> list[TableSpec[Any]]:
    tables: list[TableSpec[Any]] = [EVENTS_TABLE, *downstream]
    return [table for table in tables if table.daily == daily]


def _spec(table: TableSpec[Any], mapping: dg.PartitionMapping | None = None, **options: Any) -> dg.AssetSpec:
    others = table.also_reads if isinstance(table, DownstreamTable) else ()
    return dg.AssetSpec(
        table.name,
        description=table.description,
        deps=[dg.AssetDep(name, partition_mapping=mapping) for name in (table.upstream, *others)],
        group_name=table.group,
        kinds=set(table.kinds),
        code_version=table.digest if isinstance(table, DownstreamTable) else None,
        **options,
    )


def _step(
    loaded: Loaded,
    tables: Sequence[TableSpec[Any]],
    specs: list[dg.AssetSpec],
    partitions: dg.PartitionsDefinition,
    per_run: int,
) -> dg.AssetsDefinition:
    """It is named after its first table."""

    def build(context: dg.AssetExecutionContext, config: BuildConfig) -> Iterator[Event]:
        periods = list(map(parse_period, context.partition_keys))
        with heartbeat(context.instance, context.run.run_id), working(context) as run:
            current = _tables_of_step(loaded.known_tables(run.settings), tables[0].daily)
            selected = [table for table in current if dg.AssetKey(table.name) in context.selected_asset_keys]
            report = RunReport(context, run)
            if EVENTS_TABLE in selected:
                yield from report.listed(periods)
            for table, outcomes in build_periods(run, selected, periods, config.force):
                yield from report.built(table, outcomes)
            for table in current:
                if table not in selected:
                    yield from report.checked(table, periods)
            if dg.AssetKey(GLUE_CATALOG) in context.selected_asset_keys and run.settings.catalog.glue_database:
                yield from report.registered(periods)
            report.send_alerts()
            yield from report.end([spec.key for spec in specs])

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.PreviewWarning)  # a check result for each partition
        warnings.simplefilter("ignore", dg.BetaWarning)  # the backfill policy
        checks = [
            dg.AssetCheckSpec(check.name, asset=table.name, description=check.description, partitions_def=partitions)
            for table in tables
            for check in table.checks
        ]
        return dg.multi_asset(
            name=tables[0].name,
            specs=specs,
            check_specs=checks,
            partitions_def=partitions,
            backfill_policy=dg.BackfillPolicy.multi_run(per_run),
            can_subset=True,
            required_resource_keys={PIPELINE},
        )(build)
