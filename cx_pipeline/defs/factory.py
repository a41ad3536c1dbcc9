"""The one factory of the definitions."""

import dagster as dg

from cx_pipeline.defs.assets import derived_asset, events_asset, raw_archive
from cx_pipeline.defs.catalog import catalog_asset
from cx_pipeline.defs.crawls import crawl_asset, crawl_job, crawl_schedule
from cx_pipeline.defs.jobs import DAILY_JOB, HOURLY_JOB, build_job
from cx_pipeline.defs.resources import s3_resources
from cx_pipeline.defs.schedules import hourly_schedule
from cx_pipeline.defs.sensors import build_sensors
from cx_pipeline.pipeline.tables import derivations
from cx_pipeline.settings.model import Settings


def build_definitions(settings: Settings) -> dg.Definitions:
    """Everything that the settings ask for, ready for `Definitions.merge`. It touches no storage."""
    derived = derivations(settings)
    hourly = [events_asset(settings), *(derived_asset(settings, table) for table in derived if not table.daily)]
    if settings.catalog.glue_database:
        hourly.append(catalog_asset(settings, [*hourly]))
    daily = [derived_asset(settings, table) for table in derived if table.daily]
    jobs = [build_job(HOURLY_JOB, hourly, "Brings every table of one hour up to date with the archive.")]
    if daily:
        jobs.append(build_job(DAILY_JOB, daily, "Brings the daily tables of one day up to date with its hours."))
    crawls = {crawl: crawl_asset(settings, crawl) for crawl in settings.crawls}
    return dg.Definitions(
        assets=[raw_archive(settings), *hourly, *daily, *crawls.values()],
        jobs=[*jobs, *(crawl_job(crawl, asset) for crawl, asset in crawls.items())],
        sensors=build_sensors(settings, derived),
        schedules=[hourly_schedule(settings, derived), *(crawl_schedule(crawl) for crawl in crawls if crawl.schedule)],
        resources=s3_resources(settings),
    )
