"""Runs the jobs in this process, for the command line."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import dagster as dg
from msgspec.structs import replace

from cx_pipeline.defs import build_definitions
from cx_pipeline.defs.large_hours import PLAN_STEP, job_for_command
from cx_pipeline.defs.reporting import FAILURES
from cx_pipeline.defs.requests import COMMAND_REASONS, DAILY_JOB, HOURLY_JOB, RANGE_END_TAG, RANGE_START_TAG, REASON_TAG
from cx_pipeline.hours import Hour, Period
from cx_pipeline.pipeline.backlog import RunOutcome
from cx_pipeline.run_context import EVENTS
from cx_pipeline.settings.large_hours import LargeHourSettings
from cx_pipeline.settings.loading import origin_of
from cx_pipeline.settings.model import Settings
from cx_pipeline.storage.scratch import scratch_folder

# The UI lists under a job only the runs that name its code location. Those that Dagster launches always do.
_LOCATION_TAGS = {".dagster/repository": "__repository__@cx_pipeline.definitions"}


_Result = dg.ExecuteInProcessResult | dg.JobExecutionResult
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def open_instance(home: Path | None) -> dg.DagsterInstance:
    """With no home, runs leave no history."""
    return dg.DagsterInstance.from_config(str(home)) if home else dg.DagsterInstance.ephemeral()


class Executor:
    def __init__(self, settings: Settings, home: Path | None, force: bool) -> None:
        # The command has planned its runs with these settings.
        self._origin = origin_of(settings)
        settings = replace(settings, large_hours=LargeHourSettings())  # its own processes need no other executor
        self._repository = build_definitions(settings, follow_edits=False).get_repository_def()
        self._instance = open_instance(home)
        self._force = force
        self._rules = [rule.label for rule in settings.privacy.rules]

    def close(self) -> None:
        self._instance.dispose()

    def run(self, periods: Sequence[Period]) -> list[RunOutcome]:
        """One run from the first of the periods to the last."""
        hourly, first, last = isinstance(periods[0], Hour), periods[0].partition_key, periods[-1].partition_key
        result = self._repository.get_job(HOURLY_JOB if hourly else DAILY_JOB).execute_in_process(
            run_config={
                "ops": {EVENTS: {"config": {"force": self._force}}} if hourly else {},
                **_QUIET,
            },
            partition_key=first if first == last else None,
            instance=self._instance,
            tags=_LOCATION_TAGS
            | {REASON_TAG: COMMAND_REASONS[self._force]}
            | ({} if first == last else {RANGE_START_TAG: first, RANGE_END_TAG: last}),
            raise_on_error=False,
        )
        return self._outcomes(result, periods)

    def run_in_parts(self, hour: Hour, workers: int | None) -> list[RunOutcome]:
        """Steps in other processes report through Dagster's storage, so with no home a temporary one is made."""
        job = dg.build_reconstructable_job(
            job_for_command.__module__, job_for_command.__name__, None, {"origin": self._origin, "workers": workers}
        )
        with ExitStack() as stack:
            instance = self._instance
            if instance.is_ephemeral:
                instance = stack.enter_context(
                    dg.DagsterInstance.local_temp(
                        str(stack.enter_context(scratch_folder())), {"telemetry": {"enabled": False}}
                    )
                )
            result = dg.execute_job(
                job,
                instance,
                run_config={"ops": {PLAN_STEP: {"config": {"force": self._force}}}, **_QUIET},
                tags=_LOCATION_TAGS
                | {REASON_TAG: COMMAND_REASONS[self._force], "dagster/partition": hour.partition_key},
            )
            return self._outcomes(result, [hour])

    def _outcomes(self, result: _Result, periods: Sequence[Period]) -> list[RunOutcome]:
        metadata: dict[str | None, dict[str, dict[str, Any]]] = defaultdict(dict)
        for event in result.get_asset_materialization_events():
            built = event.step_materialization_data.materialization
            metadata[built.partition][built.asset_key.path[0]] = {
                name: one.value for name, one in built.metadata.items()
            }
        errors = _errors(result, periods)
        outcomes = []
        for period in periods:
            tables = metadata[period.partition_key]
            problems: dict[dg.AssetCheckSeverity, list[str]] = defaultdict(list)
            for check in result.get_asset_check_evaluations():
                if check.partition == period.partition_key and not check.passed:
                    problems[check.severity].append(
                        f"{check.asset_key.path[0]}, {check.check_name}: {check.description}"
                    )
            outcomes.append(
                RunOutcome(
                    period,
                    events=tables.get(EVENTS, {}).get("rows", 0),
                    seconds=sum(table.get("seconds", 0) for table in tables.values()),
                    errors=[*errors.get(str(period), ()), *problems[dg.AssetCheckSeverity.ERROR]],
                    warnings=problems[dg.AssetCheckSeverity.WARN],
                    touched={label: tables.get(EVENTS, {}).get(label, 0) for label in self._rules},
                )
            )
        return outcomes


def _errors(result: _Result, periods: Sequence[Period]) -> dict[str, Any]:
    """By period. A failure that names none is every period's."""
    message = "The run failed outside its steps."
    for event in result.get_step_failure_events():
        failure = event.step_failure_data
        if (explained := failure.user_failure_data) is None:  # not the input's fault, so the stack is worth showing
            message = failure.error.to_string() if failure.error else f"{event.step_key} failed."
        elif isinstance(by_period := getattr(explained.metadata.get(FAILURES), "value", None), dict):
            return by_period
        else:
            message = explained.description or message
    return {} if result.success else {str(period): [message] for period in periods}
