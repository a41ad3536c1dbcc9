"""The raw archive, `events`, and an asset for each derived table."""

import warnings
from collections.abc import Iterator, Sequence
from datetime import timedelta

import dagster as dg
from dagster_aws.s3 import S3Resource
from pydantic import Field

from cx_pipeline.archive.listing import COLUMNS
from cx_pipeline.defs.checks import check_results, check_specs
from cx_pipeline.defs.failures import as_failure
from cx_pipeline.defs.metadata import (
    Metadata,
    build_metadata,
    derived_metadata,
    events_metadata,
    published_metadata,
)
from cx_pipeline.defs.partitions import daily_partitions, hourly_partitions
from cx_pipeline.defs.resources import connect
from cx_pipeline.derived.build import build_derived
from cx_pipeline.derived.table import DerivedTable
from cx_pipeline.events.build import flatten_hour
from cx_pipeline.events.checks import EVENTS_CHECKS
from cx_pipeline.hours import HourRange, parse_period
from cx_pipeline.lake.read import read_table, select
from cx_pipeline.results import BuildResult, Check
from cx_pipeline.run_context import EVENTS, RAW, RunContext
from cx_pipeline.settings.model import Settings

Results = Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]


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


def events_asset(settings: Settings) -> dg.AssetsDefinition:
    partitions = hourly_partitions(settings)

    @dg.asset(
        name=EVENTS,
        description="One row for each archive row in the hour, with every JSON value in a typed column or `overflow`.",
        deps=[RAW],
        group_name="events",
        kinds={"polars", "deltalake"},
        partitions_def=partitions,
        check_specs=check_specs(EVENTS, EVENTS_CHECKS, partitions),
        freshness_policy=dg.FreshnessPolicy.time_window(
            fail_window=timedelta(hours=3), warn_window=timedelta(minutes=90)
        ),
    )
    def events(
        context: dg.AssetExecutionContext, config: BuildConfig, cx_source_s3: S3Resource, cx_lake_s3: S3Resource
    ) -> Results:
        pipeline = connect(settings, cx_source_s3, cx_lake_s3)
        with as_failure():
            result = flatten_hour(pipeline.settings, context.partition_key, force=config.force)
            metadata = read_table(pipeline.events, HourRange.of(result.period), events_metadata)
            yield from _results(pipeline, result, metadata, EVENTS_CHECKS)

    return events


def derived_asset(settings: Settings, derivation: DerivedTable) -> dg.AssetsDefinition:
    partitions = daily_partitions(settings) if derivation.daily else hourly_partitions(settings)
    mapping = _hours_so_far() if derivation.daily else None

    @dg.asset(
        name=derivation.name,
        description=derivation.description,
        deps=[dg.AssetDep(derivation.upstream, partition_mapping=mapping)],
        group_name=derivation.group,
        kinds=set(derivation.kinds),
        partitions_def=partitions,
        check_specs=check_specs(derivation.name, derivation.checks, partitions),
        code_version=derivation.digest,
    )
    def derived(
        context: dg.AssetExecutionContext, config: BuildConfig, cx_source_s3: S3Resource, cx_lake_s3: S3Resource
    ) -> Results:
        pipeline, period = connect(settings, cx_source_s3, cx_lake_s3), parse_period(context.partition_key)
        with as_failure():
            result = derivation.reported(build_derived(pipeline, derivation, period, force=config.force))
            metadata = _described(pipeline, derivation, HourRange.of(period))
            yield from _results(pipeline, result, metadata, derivation.checks)

    return derived


def _hours_so_far() -> dg.TimeWindowPartitionMapping:
    """A day is built from the hours that it has so far."""
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        return dg.TimeWindowPartitionMapping(allow_nonexistent_upstream_partitions=True)


def _described(pipeline: RunContext, derivation: DerivedTable, hours: HourRange) -> Metadata:
    if published := derivation.published(pipeline):
        return published_metadata(derivation.name, published)
    upstream = select(pipeline.lake.table(derivation.upstream), hours)
    return read_table(derivation.table(pipeline), hours, lambda rows: derived_metadata(rows, derivation, upstream))


def _results(pipeline: RunContext, result: BuildResult, metadata: Metadata, checks: Sequence[Check]) -> Results:
    version = dg.DataVersion(f"{result.token:016x}")
    yield dg.MaterializeResult(metadata=build_metadata(result) | metadata, data_version=version)
    yield from check_results(pipeline, result, checks)
