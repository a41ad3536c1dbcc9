"""Dagster runs and ticks, in this process."""

import dagster as dg
from dagster._core.storage.partition_status_cache import get_and_update_asset_status_cache_value

from cx_pipeline.defs import build_definitions
from cx_pipeline.defs.partitions import hourly_partitions
from cx_pipeline.defs.requests import RANGE_END_TAG, RANGE_START_TAG
from cx_pipeline.hours import parse_hour


def run_range(site, instance, first, last, **options):
    """One run over the hours, as a backfill launches it."""
    tags = {RANGE_START_TAG: parse_hour(first).partition_key, RANGE_END_TAG: parse_hour(last).partition_key}
    job = build_definitions(site.settings).resolve_job_def("build_hour")
    return job.execute_in_process(tags=tags, instance=instance, raise_on_error=False, **options)


def materializations(result, asset):
    found = (event.step_materialization_data.materialization for event in result.get_asset_materialization_events())
    return [materialization for materialization in found if materialization.asset_key == dg.AssetKey(asset)]


def tick(definitions, name, instance, cursor=None):
    with dg.build_sensor_context(instance, cursor, definitions=definitions, resources=definitions.resources) as context:
        return definitions.resolve_sensor_def(name).evaluate_tick(context)


def run_requested(definitions, name, instance, cursor=None):
    """The results of the hourly runs that one tick asks for."""
    job, requests = definitions.resolve_job_def("build_hour"), tick(definitions, name, instance, cursor).run_requests
    return [
        job.execute_in_process(partition_key=one.partition_key, tags=one.tags, instance=instance) for one in requests
    ]


def colours(site, instance, table):
    """The hours that the UI shows green, and those that it shows red."""
    partitions = hourly_partitions(site.settings)
    status = get_and_update_asset_status_cache_value(instance, dg.AssetKey(table), partitions)
    subsets = status.deserialize_materialized_partition_subsets, status.deserialize_failed_partition_subsets
    return [sorted(str(parse_hour(key)) for key in subset(partitions).get_partition_keys()) for subset in subsets]
