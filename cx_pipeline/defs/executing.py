"""Runs the jobs in this process, for the command line."""

import time
from pathlib import Path

import dagster as dg

from cx_pipeline.defs.factory import build_definitions
from cx_pipeline.defs.jobs import DAILY_JOB, HOURLY_JOB
from cx_pipeline.hours import Hour, Period
from cx_pipeline.results import RunOutcome
from cx_pipeline.run_context import EVENTS
from cx_pipeline.settings.model import Settings

# The UI lists under a job only the runs that name its code location. Those that Dagster launches always do.
_LOCATION_TAGS = {".dagster/repository": "__repository__@cx_pipeline.definitions"}


def open_instance(home: Path | None) -> dg.DagsterInstance:
    """With no home, runs leave no history."""
    return dg.DagsterInstance.from_config(str(home)) if home else dg.DagsterInstance.ephemeral()


class Executor:
    def __init__(self, settings: Settings, home: Path | None, force: bool) -> None:
        self._repository = build_definitions(settings).get_repository_def()
        self._instance = open_instance(home)
        self._force = force

    def close(self) -> None:
        self._instance.dispose()

    def run(self, period: Period) -> RunOutcome:
        started, hourly = time.perf_counter(), isinstance(period, Hour)
        result = self._repository.get_job(HOURLY_JOB if hourly else DAILY_JOB).execute_in_process(
            run_config={
                "ops": {EVENTS: {"config": {"force": self._force}}} if hourly else {},
                "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
            },
            partition_key=period.partition_key,
            instance=self._instance,
            tags=_LOCATION_TAGS,
            raise_on_error=False,
        )
        rows = (
            (event.metadata["rows"].value for event in result.asset_materializations_for_node(EVENTS)) if hourly else ()
        )
        errors = [_message(event) for event in result.get_step_failure_events()]
        failed_checks = [check for check in result.get_asset_check_evaluations() if not check.passed]
        notes = {
            severity: [
                f"{check.check_name}: {check.description}" for check in failed_checks if check.severity == severity
            ]
            for severity in dg.AssetCheckSeverity
        }
        errors += notes[dg.AssetCheckSeverity.ERROR]
        return RunOutcome(
            period,
            events=sum(count for count in rows if isinstance(count, int)),
            seconds=time.perf_counter() - started,
            errors=errors or ([] if result.success else ["The run failed outside its steps."]),
            warnings=notes[dg.AssetCheckSeverity.WARN],
        )


def _message(event: dg.DagsterEvent) -> str:
    failure = event.step_failure_data
    if failure.user_failure_data and failure.user_failure_data.description:
        return failure.user_failure_data.description
    # Not the input's fault, so the stack is worth showing.
    return failure.error.to_string() if failure.error else f"{event.step_key} failed."
