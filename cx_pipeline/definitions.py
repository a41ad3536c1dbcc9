"""The code location that Dagster loads."""

import dagster as dg

from cx_pipeline.defs import build_definitions
from cx_pipeline.pipeline.loading import load_settings

# A build already uses every core, and a process for each step would cost seconds. This covers UI backfills too.
defs = dg.Definitions.merge(build_definitions(load_settings()), dg.Definitions(executor=dg.in_process_executor))
