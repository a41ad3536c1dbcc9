"""The Dagster face of the pipeline: assets, jobs, sensors and the schedule, as thin wrappers around `pipeline`."""

import dagster as dg
from msgspec.structs import replace

from cx_pipeline.defs.assets import daily_assets, hourly_assets, raw_archive
from cx_pipeline.defs.crawls import crawl_definitions
from cx_pipeline.defs.partitions import first_day
from cx_pipeline.defs.requests import DAILY_JOB, HOURLY_JOB
from cx_pipeline.defs.resources import build_resources
from cx_pipeline.defs.sensors import build_sensors, hourly_schedule
from cx_pipeline.pipeline.tables import downstream_tables
from cx_pipeline.settings.model import Settings

__all__ = ["build_definitions"]


def build_definitions(settings: Settings) -> dg.Definitions:
    """Everything that the settings ask for, ready for `Definitions.merge`. With `start` set, it touches no storage."""
    tables, started = downstream_tables(settings), replace(settings, start=first_day(settings).date)
    hourly, daily = hourly_assets(started, tables), daily_assets(started, tables)
    jobs = [
        dg.define_asset_job(name, selection=[assets], description=description, executor_def=dg.in_process_executor)
        for name, assets, description in (
            (HOURLY_JOB, hourly, "Brings every hourly table up to date with the archive."),
            (DAILY_JOB, daily, "Brings the daily tables up to date with their hours."),
        )
    ]
    own = dg.Definitions(
        assets=[raw_archive(started), hourly, daily],
        jobs=jobs,
        sensors=build_sensors(started.first_day, tables),
        schedules=[hourly_schedule(tables)],
        resources=build_resources(settings),
    )
    return dg.Definitions.merge(own, *map(crawl_definitions, settings.crawls))
