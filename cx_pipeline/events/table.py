"""The `events` table as the pipeline builds it: plan, write, commit."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from cx_pipeline.errors import CxError, StorageError, UnreadableFileError
from cx_pipeline.events.checks import EVENTS_CHECKS
from cx_pipeline.events.commit import prepare_commit
from cx_pipeline.events.editing import check_rules
from cx_pipeline.events.ledger import Failure, clear_failures, note_failure, read_ledger
from cx_pipeline.events.plan import HourPlan, plan_hour
from cx_pipeline.events.write import WrittenPart, write_part
from cx_pipeline.fields.fixed_columns import FIXED_COLUMNS
from cx_pipeline.hours import HourRange, Period, parse_hour
from cx_pipeline.lake.table import HOURLY
from cx_pipeline.lake.transaction import Update
from cx_pipeline.run_context import EVENTS, RAW, RunContext
from cx_pipeline.settings.privacy import ERASED
from cx_pipeline.table_spec import BuildResult, TableSpec

_log = logging.getLogger(__name__)


class WrittenHour(NamedTuple):
    plan: HourPlan
    parts: list[WrittenPart]


class EventsTable(TableSpec[HourPlan]):
    def prepare(self, context: RunContext, periods: Sequence[Period]) -> None:
        context.claim_lake()
        check_rules(context)
        context.events.open_or_create(FIXED_COLUMNS, HOURLY)
        context.list_source(HourRange.spanning(periods))

    def plan(self, context: RunContext, period: Period, force: bool) -> HourPlan | None:
        ahead: WrittenHour | None = context.written_ahead.get(self.name)
        if ahead and ahead.plan.base == context.events.snapshot.version(period):
            return ahead.plan  # files that have come since are left to the next run, which can split them too
        return plan_hour(context, parse_hour(period), force)

    def write(self, context: RunContext, plan: HourPlan) -> Update:
        ahead: WrittenHour | None = context.written_ahead.pop(self.name, None)  # a second try writes its own
        if ahead and ahead.plan is plan:
            return prepare_commit(context, plan, ahead.parts)
        part = self.write_part(context, plan)
        try:
            return prepare_commit(context, plan, [part])
        except BaseException:
            with suppress(CxError):
                context.events.store.delete(file.key for file in part.files)
            raise

    def write_part(self, context: RunContext, plan: HourPlan) -> WrittenPart:
        try:
            return write_part(context, plan, plan.to_read)
        except UnreadableFileError as error:
            with suppress(StorageError):
                note_failure(context.events, plan.hour, Failure(plan.listing.fingerprint, str(error)))
            raise

    def finish(self, context: RunContext, periods: Sequence[Period]) -> None:
        clear_failures(context.events, periods)

    def result(self, context: RunContext, period: Period, plan: HourPlan | None) -> BuildResult:
        ledger, read = read_ledger(context.events.snapshot, period), plan.to_read if plan else []
        if lost := plan.lost_rows if plan else 0:
            _log.warning("%s: %s rows cannot be restored, because their source files have gone.", period, f"{lost:,}")
        retained = sum(entry.retained for entry in ledger.files)
        touched, rules = ledger.touched, [rule for rule in context.settings.rules if not rule.unpacks]
        return replace(
            super().result(context, period, plan),
            rows=ledger.rows,
            new_columns=ledger.new_columns if plan else (),
            counts={
                "source_files": len(ledger.files) - retained,
                "source_files_read": len(read),
                "source_bytes_read": sum(file.size for file in read),
                "retained_files": retained,
                "skipped_files": len(ledger.skipped),
                **({"rows_lost": lost} if lost else {}),
                **{rule.label: touched[rule.id] for rule in rules},
                **({ERASED: touched[ERASED]} if touched[ERASED] else {}),
            },
        )


EVENTS_TABLE = EventsTable(
    name=EVENTS,
    description="One row for each archive row in the hour, with every JSON value in a typed column or `overflow`.",
    group="events",
    upstream=RAW,
    has_fields=True,
    checks=EVENTS_CHECKS,
)
