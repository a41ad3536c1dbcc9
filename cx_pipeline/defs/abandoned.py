"""Closes the runs that a dead process of the command line has left open, since sensors wait for an open run."""

from collections.abc import Collection
from datetime import datetime
from pathlib import Path

import dagster as dg


def fail_runs_of(home: Path, processes: Collection[int | None], since: datetime, reason: str) -> None:
    with dg.DagsterInstance.from_config(str(home)) as instance:
        for run in instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED], updated_after=since)):
            starts = instance.all_logs(run.run_id, of_type=dg.DagsterEventType.RUN_START)
            was_launched = run.job_code_origin is not None  # by Dagster, perhaps on another machine
            if not was_launched and any(start.get_dagster_event().pid in processes for start in starts):
                instance.report_run_failed(run, reason)
