"""The Dagster face of the pipeline: assets, jobs, sensors and schedules, as thin wrappers around `pipeline`."""

from typing import Any

import dagster as dg

from cx_pipeline.defs.assets import daily_assets, hourly_assets, raw_archive
from cx_pipeline.defs.crawls import crawl_definitions
from cx_pipeline.defs.large_hours import STEP_OUTPUTS, large_hour_job, step_outputs
from cx_pipeline.defs.loaded import Loaded
from cx_pipeline.defs.requests import DAILY_JOB, HOURLY_JOB
from cx_pipeline.defs.resources import build_resources
from cx_pipeline.defs.retention import remove_expired, retention
from cx_pipeline.defs.sensors import build_sensors, hourly_schedule
from cx_pipeline.settings.loading import loader_of
from cx_pipeline.settings.model import Settings

__all__ = ["build_definitions"]


def build_definitions(settings: Settings, *, follow_edits: bool = True) -> dg.Definitions:
    """Everything that the settings ask for, ready for `Definitions.merge`. With `start` set, it touches no storage.

    With `follow_edits`, each tick and run reads the file that the settings came from.
    """
    loaded = Loaded(settings)
    hourly, daily = hourly_assets(loaded), daily_assets(loaded)
    jobs: list[Any] = [
        dg.define_asset_job(name, selection=[assets], description=description, executor_def=dg.in_process_executor)
        for name, assets, description in (
            (HOURLY_JOB, hourly, "Brings every hourly table up to date with the archive."),
            (DAILY_JOB, daily, "Brings the daily tables up to date with their hours."),
        )
    ]
    jobs.append(large_hour_job(loaded, settings.large_hours))
    resources = build_resources(settings, loader_of(settings) if follow_edits else lambda: settings)
    own = dg.Definitions(
        assets=[raw_archive(loaded.settings), hourly, daily],
        jobs=[*jobs, remove_expired],
        sensors=build_sensors(loaded, {job.name: job for job in jobs}),
        schedules=[hourly_schedule(loaded), retention],
        resources=resources | {STEP_OUTPUTS: step_outputs},
    )
    return dg.Definitions.merge(own, *map(crawl_definitions, settings.crawls))
