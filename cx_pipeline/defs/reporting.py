"""Tells Dagster what became of each period of a run: its own materialization, checks and colour in every table.

The events are yielded as the periods are committed, so a run that fails or is killed keeps them. Dagster shows as
failed whatever such a run had planned and not materialized.
"""

import traceback
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import dagster as dg
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as Target,
)
from dagster._core.definitions.source_asset import SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION

from cx_pipeline.defs.metadata import Metadata, TableMetadata, change_metadata
from cx_pipeline.defs.requests import COMMAND_REASONS, REASON_TAG
from cx_pipeline.errors import CxError
from cx_pipeline.events.ledger import Listing
from cx_pipeline.hours import Hour, HourRange, Period, parse_hour
from cx_pipeline.lake.versions import version_text
from cx_pipeline.pipeline.build import Outcomes
from cx_pipeline.plain_text import for_terminal
from cx_pipeline.privacy.masks import displayed
from cx_pipeline.run_context import RAW, RunContext
from cx_pipeline.table_spec import BuildResult, Check, CheckResult, TableSpec

GLUE_CATALOG = "glue_catalog"
FAILURES = "failures"
"""The metadata of a failed step: for each period that failed, its messages."""

Event = dg.AssetMaterialization | dg.AssetCheckEvaluation | dg.Output[None]

_NO_EVENTS = CheckResult(True, "The hour has no files.")
_MOST_MESSAGES = 5


class RunReport:
    def __init__(self, context: dg.AssetExecutionContext | dg.OpExecutionContext, run: RunContext) -> None:
        self._context = context
        self._run = run
        self._failures: dict[Period, list[str]] = defaultdict(list)
        self._failed_assets: set[dg.AssetKey] = set()

    def listed(self, hours: Sequence[Period]) -> Iterator[Event]:
        """Shows in `raw` those of the hours that have files."""
        with suppress(CxError):  # the build meets the fault again, and reports it
            for hour, files in self._run.list_source(HourRange.spanning(hours)).items():
                yield raw_materialization(hour, Listing.of(files, self._run.settings))

    def built(self, table: TableSpec[Any], outcomes: Outcomes, *, with_checks: bool = True) -> Iterator[Event]:
        results, metadata = [], TableMetadata(self._run, table, self._context.instance)
        for period, outcome in outcomes.items():
            if isinstance(outcome, Exception):
                self._fail(table.name, period, outcome)
                continue
            with self._failing_alone(table.name, period):
                tags = {"dagster/data_version": version_text(outcome.version)}
                yield _materialization(table.name, period, metadata.of(outcome), tags)
                results.append(outcome)
        yield from self._evaluations(table, results if with_checks else [])

    def checked(self, table: TableSpec[Any], periods: Sequence[Period]) -> Iterator[Event]:
        """For checks that were selected without their asset."""
        if self._selected_checks(table):
            yield from self._evaluations(table, [table.result(self._run, period, None) for period in periods])

    def registered(self, periods: Sequence[Period]) -> Iterator[Event]:
        """Glue comes last, so that its failure costs no table."""
        from cx_pipeline.catalog.registrar import raise_failures
        from cx_pipeline.pipeline.glue import sync_built_hours

        if self._failures:
            self._failed_assets.add(dg.AssetKey(GLUE_CATALOG))
        if not (hours := [parse_hour(period) for period in periods if period not in self._failures]):
            return
        try:
            raise_failures(changes := sync_built_hours(self._run, hours))
        except CxError as error:
            for hour in hours:
                self._fail(GLUE_CATALOG, hour, error)
        else:
            yield from (_materialization(GLUE_CATALOG, hour, change_metadata(changes)) for hour in hours)

    def end(self, keys: Sequence[dg.AssetKey]) -> Iterator[Event]:
        """Lets a user's steps downstream run, and then fails the run if any period has failed."""
        for key in keys:
            if key in self._context.selected_asset_keys and key not in self._failed_assets:
                # This mark is Dagster's own for an output whose events are already logged. It stops a second set.
                name = self._context.assets_def.get_output_name_for_asset_key(key)
                yield dg.Output(None, name, metadata={SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION: True})
        self.raise_failures()

    def send_alerts(self) -> None:
        """The command sends its own, once all its runs are done."""
        if self._run.settings.alerts and self._context.run.tags.get(REASON_TAG) not in COMMAND_REASONS.values():
            from cx_pipeline.alerts.sending import send_alerts

            send_alerts(self._run, self._failures)

    def raise_failures(self) -> None:
        if self._failures:
            lines = [f"{period}: {message}" for period, messages in self._failures.items() for message in messages]
            more = [f"{len(lines) - _MOST_MESSAGES} more are in the log."] if len(lines) > _MOST_MESSAGES else []
            by_period = {str(period): messages for period, messages in self._failures.items()}
            raise dg.Failure("\n".join([*lines[:_MOST_MESSAGES], *more]), {FAILURES: dg.MetadataValue.json(by_period)})

    def _selected_checks(self, table: TableSpec[Any]) -> Sequence[Check]:
        if not self._context.has_assets_def:
            return table.checks
        key, selected = dg.AssetKey(table.name), self._context.selected_asset_check_keys
        return [check for check in table.checks if dg.AssetCheckKey(key, check.name) in selected]

    def _evaluations(self, table: TableSpec[Any], results: Sequence[BuildResult]) -> Iterator[Event]:
        key, checks = dg.AssetKey(table.name), self._selected_checks(table)
        for result in results if checks else ():
            target = self._last_materialization(key, result.period)
            for check in checks:
                with self._failing_alone(table.name, result.period):
                    found = check.evaluate(self._run, result) if result.version else _NO_EVENTS
                    yield dg.AssetCheckEvaluation(
                        asset_key=key,
                        check_name=check.name,
                        passed=found.passed,
                        metadata={
                            name: displayed(one) if isinstance(one, str) else one for name, one in found.figures.items()
                        },
                        target_materialization_data=target,
                        severity=dg.AssetCheckSeverity.ERROR if check.means_wrong_rows else dg.AssetCheckSeverity.WARN,
                        description=for_terminal(displayed(found.summary)),
                        blocking=False,
                        partition=result.period.partition_key,
                    )

    def _last_materialization(self, key: dg.AssetKey, period: Period) -> Target | None:
        """The UI shows a check's result only beside the materialization that it names."""
        wanted = dg.AssetRecordsFilter(key, asset_partitions=[period.partition_key])
        for record in self._context.instance.fetch_materializations(wanted, limit=1).records:
            return Target(storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp)
        return None

    @contextmanager
    def _failing_alone(self, table: str, period: Period) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fail(table, period, error)

    def _fail(self, table: str, period: Period, error: Exception) -> None:
        # An error of another kind is not the input's fault, so its stack is worth showing.
        message = str(error) if isinstance(error, CxError) else "".join(traceback.format_exception(error))
        self._failed_assets.add(dg.AssetKey(table))
        if message not in self._failures[period]:
            self._failures[period].append(message)
            self._context.log.error("%s failed for %s. %s", table, period, message)


def raw_materialization(hour: Hour, listing: Listing) -> dg.AssetMaterialization:
    """Dagster colours a partition only for a materialization, even of an asset that it does not make."""
    metadata: Metadata = {"files": len(listing.files), "bytes": sum(file.size for file in listing.files)}
    return _materialization(RAW, hour, metadata, {"dagster/data_version": f"{listing.fingerprint:010x}"})


def _materialization(
    table: str, period: Period, metadata: Metadata, tags: dict[str, str] | None = None
) -> dg.AssetMaterialization:
    return dg.AssetMaterialization(table, metadata=metadata, partition=period.partition_key, tags=tags)
