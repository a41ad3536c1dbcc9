"""Builds hours and days, table by table. The periods of a batch share each table's commit."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Generic

from cx_pipeline.concurrency import map_requests
from cx_pipeline.errors import CxError, FileVanishedError, LakeError
from cx_pipeline.events.history import History, history_of
from cx_pipeline.events.revision import REVISE
from cx_pipeline.events.rewrite import finish_rewrites, hours_before_start_that_block, rewrite_steps
from cx_pipeline.events.table import EVENTS_TABLE
from cx_pipeline.hours import Hour, HourRange, Period, PeriodLike, parse_hour, parse_period
from cx_pipeline.lake.cleanup import clean_up, missing_files
from cx_pipeline.lake.errors import ConflictError, with_retries
from cx_pipeline.lake.purge import marked_periods
from cx_pipeline.lake.table import Table, period_of
from cx_pipeline.lake.transaction import Transaction
from cx_pipeline.run_context import RunContext
from cx_pipeline.settings.model import Settings
from cx_pipeline.table_spec import BuildResult, Plan, TableSpec

BATCH_BYTES = 64 << 20
"""Of source files. A batch is a few seconds' work, which is all that a killed run loses."""

Outcomes = dict[Period, BuildResult | Exception]

_log = logging.getLogger(__name__)


def flatten_hour(settings: Settings, hour: PeriodLike, *, force: bool = False) -> BuildResult:
    """Builds one UTC hour of `events`, for every team. With `force`, files already read are read again."""
    return _build_or_raise(RunContext(settings), [EVENTS_TABLE], parse_hour(hour), force)[EVENTS_TABLE.name]


def build_hour(settings: Settings, hour: PeriodLike, *, force: bool = False) -> dict[str, BuildResult]:
    """Builds `events` and then every other table, the hour's day included. The results are by table name."""
    from cx_pipeline.pipeline.tables import days_that_read, downstream_tables  # `flatten_hour` starts sooner without

    context, period = RunContext(settings), parse_hour(hour)
    downstream = downstream_tables(settings)
    hourly, daily = ([table for table in downstream if table.daily == is_daily] for is_daily in (False, True))
    results = _build_or_raise(context, [EVENTS_TABLE, *hourly], period, force)
    own_day, *next_days = days_that_read([period], daily)
    results |= _build_or_raise(context, daily, own_day, force=False)
    for day in next_days:
        _build_or_raise(context, [table for table in daily if table.hours_before], day, force=False)
    return {name: results[name] for name in (EVENTS_TABLE.name, *(table.name for table in downstream))}


def _build_or_raise(
    context: RunContext, tables: Sequence[TableSpec[Any]], period: Period, force: bool
) -> dict[str, BuildResult]:
    results = {}
    for table, outcomes in build_periods(context, tables, [period], force):
        if isinstance(outcome := outcomes[period], Exception):
            raise outcome
        results[table.name] = outcome
    return results


def build_periods(
    context: RunContext,
    tables: Sequence[TableSpec[Any]],
    periods: Sequence[Period],
    force: bool = False,
    *,
    purges: bool = True,
) -> Iterator[tuple[TableSpec[Any], Outcomes]]:
    """Yields each table's outcomes as they are committed, batch by batch. A table comes after its upstream.

    A period that fails stops no other period, and only the tables downstream of the failure. Without `purges`,
    it is for the caller to delete the old files of hours that a rule or an erasure has changed.
    """
    with suppress(Exception):  # each table meets the fault again, and reports it for its own periods
        context.lake.open_all([table.table(context) for table in tables])
    for batch in _batches(context, periods) if EVENTS_TABLE in tables else [periods]:
        failures: dict[str, Outcomes] = defaultdict(dict)
        with_data = []
        with context.lake.copies.kept():
            for table in tables:
                inherited = failures[table.upstream]
                due = [period for period in batch if period not in inherited]
                if table is EVENTS_TABLE:
                    apply_new_rules(context, due)
                outcomes = inherited | (_TableBuild(context, table, due, force).run() if due else {})
                if table.has_fields:
                    outcomes = _with_history_rewritten(context, table.name, outcomes)
                failures[table.name] = {period: one for period, one in outcomes.items() if isinstance(one, Exception)}
                yield table, {period: outcomes[period] for period in batch}
                if any(isinstance(one, BuildResult) and one.version for one in outcomes.values()):
                    with_data.append(table.table(context))
        map_requests(partial(_clean_up, context, HourRange.spanning(batch)), with_data)
        if with_data and purges:
            _purge(context, batch)


def apply_new_rules(context: RunContext, hours: Sequence[Period]) -> None:
    """Before any new file is read, so that its events are compared with rows that have been through the same rules."""
    with suppress(CxError):  # the build meets the fault again, and reports it
        if context.settings.rules and context.events.open():
            context.claim_lake()
            _TableBuild(context, REVISE, hours, force=False).run()


def _purge(context: RunContext, batch: Sequence[Period]) -> None:
    marks = marked_periods(snapshot) if (snapshot := context.events.open()) else {}
    # An expired hour is left to `remove_expired`, and other hours to their own runs. None is made before `start`.
    ours = (hour for hour in marks if hour in batch or hour.hours[0].day < context.settings.first_day)
    if due := {hour: marks[hour] for hour in ours if snapshot and snapshot.version(hour)}:
        from cx_pipeline.pipeline.removal import purge_hours  # `flatten_hour` starts sooner without

        purge_hours(context, due)


def _with_history_rewritten(context: RunContext, table: str, built: Outcomes) -> Outcomes:
    """Rewrites the stale files of those hours, even of one whose source cannot be read: others may wait for it."""
    outcomes = dict(built)
    try:
        history = history_of(context, table)
        due = [hour for hour, outcome in built.items() if _rewrites_now(history, hour, outcome)]
        if not due and not history.change() and not hours_before_start_that_block(context, table):
            return outcomes
        for step in [REVISE] * (table == EVENTS_TABLE.name) + rewrite_steps(table):
            for hours in filter(None, [due, hours_before_start_that_block(context, table)]):
                for hour, rewritten in _TableBuild(context, step, hours, force=False).run().items():
                    if isinstance(outcome := outcomes.get(hour), BuildResult):
                        outcomes[hour] = rewritten if isinstance(rewritten, Exception) else _joined(outcome, rewritten)
        finish_rewrites(context, history.snapshot)
    except Exception as error:
        return {hour: one if isinstance(one, Exception) else error for hour, one in outcomes.items()}
    return outcomes


def _rewrites_now(history: History, hour: Period, built: BuildResult | Exception) -> bool:
    """New events must not wait long for their aggregates. A large rewrite of their hour is left to a run of its own."""
    size = sum(map(history.snapshot.size, history.pending(hour)))
    just_read = built.counts.get("source_bytes_read", 0) if isinstance(built, BuildResult) else 0
    return size > 0 and (not just_read or size <= max(BATCH_BYTES, just_read))


def _joined(built: BuildResult, rewritten: BuildResult) -> BuildResult:
    return replace(
        built,
        changed=built.changed or rewritten.changed,
        files=rewritten.files,
        bytes=rewritten.bytes,
        seconds=built.seconds + rewritten.seconds,
        counts={**built.counts, **(Counter(built.counts) + Counter(rewritten.counts))},
    )


def _clean_up(context: RunContext, hours: HourRange, table: Table) -> None:
    try:
        clean_up(table, hours, context.settings.keep_replaced)
    except CxError as error:  # the hours are built all the same, and their reminder stays
        _log.warning("Old files of %s are left for a later run. %s", table.name, error)


def _batches(context: RunContext, periods: Sequence[Period]) -> list[list[Period]]:
    snapshot, files = None, dict[Hour, list[Any]]()
    with suppress(Exception):  # the build meets the fault again, and reports it
        snapshot, files = context.events.open(), context.list_source(HourRange.spanning(periods))
    batches: list[list[Period]] = [[]]
    size = 0
    for period in periods:
        if size >= BATCH_BYTES:
            batches.append([])
            size = 0
        batches[-1].append(period)
        stored = sum(map(snapshot.size, snapshot.files_of(period))) if snapshot else 0  # the source may have expired
        size += max(stored, sum(file.size for file in files.get(parse_hour(period), ())))
    return batches


class _TableBuild(Generic[Plan]):
    """Plans and writes each period, commits them together, and plans again those that another run got to first."""

    def __init__(self, context: RunContext, spec: TableSpec[Plan], periods: Sequence[Period], force: bool) -> None:
        self._context = context
        self._spec = spec
        self._table = spec.table(context)
        self._force = force
        self._pending = list(periods)
        self._plans: dict[Period, Plan | None] = {}
        self._seconds: dict[Period, float] = defaultdict(float)
        self._written: set[str] = set()
        self._outcomes: Outcomes = {}
        self._conflict: Exception | None = None

    def run(self) -> Outcomes:
        try:
            with_retries(self._attempt, self._context.refresh)
        except Exception as error:
            self._outcomes |= dict.fromkeys(self._pending, error)
        return self._outcomes

    def _attempt(self) -> None:
        started, spec, hours = time.perf_counter(), self._spec, HourRange.spanning(self._pending)
        self._plans, self._conflict = {}, None
        spec.prepare(self._context, self._pending)
        for period in list(self._pending):
            with self._working_on(period):
                self._plans[period] = spec.plan(self._context, period, self._force)
        due = {period: plan for period, plan in self._plans.items() if plan is not None}
        _log.info("%s, %s: %d to write, %d current or empty.", spec.name, hours, len(due), len(self._plans) - len(due))
        if due:
            self._write_and_commit(due)
        if self._plans:
            self._finish()
        if due:
            _log.info("%s, %s: done in %.1f s.", spec.name, hours, time.perf_counter() - started)
        if self._conflict:
            raise self._conflict

    def _write_and_commit(self, plans: dict[Period, Plan]) -> None:
        transaction = Transaction(self._table, HourRange.spanning(plans))
        for period, plan in plans.items():
            with self._working_on(period):
                if update := self._spec.write(self._context, plan):
                    transaction.add(update)
                    self._written.update(file.key for file in update.added)
        if written := sum(period in self._plans for period in plans):
            _log.info("%s: committing %d of them.", self._spec.name, written)
            for period in transaction.commit():
                del self._plans[period]
                self._conflict = ConflictError(f"Another run changed {self._spec.name} for {period} first.")

    def _finish(self) -> None:
        self._spec.finish(self._context, list(self._plans))
        results = {}
        for period, plan in list(self._plans.items()):
            with self._working_on(period):
                results[period] = self._spec.result(self._context, period, plan)
        snapshot = self._table.snapshot
        gone = missing_files(snapshot, {key for period in results for key in snapshot.files_of(period)} - self._written)
        if gone and self._table.refresh() is not snapshot:
            raise FileVanishedError(f"Another run has replaced files of {self._spec.name}.")
        lost = {parse_period(period_of(key) or ""): self._table.store.url_of(key) for key in gone}
        for period, result in results.items():
            self._pending.remove(period)
            self._outcomes[period] = (
                LakeError(f"{lost[period]} was deleted. Rebuild {period} with `cx-pipeline run --force`.")
                if period in lost
                else replace(result, seconds=self._seconds[period])
            )

    @contextmanager
    def _working_on(self, period: Period) -> Iterator[None]:
        """Keeps a failure to its own period."""
        started = time.perf_counter()
        try:
            yield
        except (ConflictError, FileVanishedError) as error:
            self._plans.pop(period, None)
            self._conflict = error
        except Exception as error:
            _log.info("%s, %s: failed. %s", self._spec.name, period, error)
            self._plans.pop(period, None)
            self._pending.remove(period)
            self._outcomes[period] = error
        self._seconds[period] += time.perf_counter() - started
