"""One run builds one partition of every table, in one process."""

from collections.abc import Sequence

import dagster as dg
from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition

HOURLY_JOB = "build_hour"
DAILY_JOB = "build_day"


def build_job(name: str, assets: Sequence[dg.AssetsDefinition], description: str) -> UnresolvedAssetJobDefinition:
    return dg.define_asset_job(name, selection=assets, description=description, executor_def=dg.in_process_executor)
