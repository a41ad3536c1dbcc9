"""Makes what has left `events` leave every other table and export too: after a rule, an erasure, or with retention."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

from cx_pipeline.derived.table import DownstreamLedger, DownstreamTable
from cx_pipeline.errors import FileVanishedError
from cx_pipeline.events.ledger import clear_failures, failed_hours
from cx_pipeline.events.rewrite import drop_empty_columns
from cx_pipeline.hours import Period, is_expired
from cx_pipeline.lake.lake import EXPORTS
from cx_pipeline.lake.purge import PURGE, marked_periods, purge, remove_periods
from cx_pipeline.lake.table import Table
from cx_pipeline.pipeline.tables import downstream_tables
from cx_pipeline.run_context import RunContext

_log = logging.getLogger(__name__)


class _Held(NamedTuple):
    """A table of the lake."""

    table: Table
    spec: DownstreamTable | None
    """None for `events`, and for a table that has left the settings."""

    def remove(self, context: RunContext, periods: Sequence[Period]) -> None:
        if self.spec:
            self.spec.remove(context, periods)
        else:
            remove_periods(self.table, periods)

    def retention(self, context: RunContext) -> timedelta | None:
        return self.spec.retention if self.spec else context.settings.retention


def purge_hours(context: RunContext, marks: dict[Period, int]) -> None:
    """For hours of `events` with their marks. A table that is behind on one loses it, until it is built again."""
    context.lake.expire()
    context.lake.delete_parts(marks)  # they name columns and applications
    for held in _other_tables(context):
        snapshot = held.table.snapshot
        periods = {hour if "hr" in snapshot.partitions else hour.hours[0].day for hour in marks}
        held.remove(context, [one for one in snapshot.periods if one in periods and _is_behind(context, held, one)])
        drop_empty_columns(held.table, context.settings)
        purge(held.table, {period: held.table.snapshot.mark(PURGE, period) for period in periods})
    drop_empty_columns(context.events, context.settings)
    purge(context.events, marks)


def remove_expired(context: RunContext) -> Counter[str]:
    """Returns how many periods each table has lost."""
    removed = Counter[str]()
    if not has_retention(context) or context.events.open() is None:
        return removed
    for held in (*_other_tables(context), _Held(context.events, None)):
        table, retention = held.table, held.retention(context)
        if periods := [period for period in table.snapshot.periods if is_expired(period, retention)]:
            held.remove(context, periods)
            removed[table.name] = len(periods)
            _log.info("%s: removed what has expired, up to %s.", table.name, periods[-1])
        if marks := {one: mark for one, mark in marked_periods(table.snapshot).items() if is_expired(one, retention)}:
            drop_empty_columns(table, context.settings)
            if table is context.events:
                clear_failures(table, [hour for hour in failed_hours(table) if is_expired(hour, retention)])
            purge(table, marks, are_gone=True)
        if held.spec and held.spec.also_reads:
            _remove_expiring_day(context, held)
    return removed


def _remove_expiring_day(context: RunContext, held: _Held) -> None:
    """A day may quote log text of hours that expire before it does. It is built again without them."""
    days = [day for day in held.table.snapshot.periods if is_expired(day.hours[0], context.settings.retention)]
    held.remove(context, [day for day in days if held.table.snapshot.files_of(day) and _is_behind(context, held, day)])
    if marks := marked_periods(held.table.snapshot):
        purge(held.table, marks)


def has_retention(context: RunContext) -> bool:
    return any([context.settings.retention, *(table.retention for table in downstream_tables(context.settings))])


def unlisted_table_notices(context: RunContext) -> list[str]:
    settings, lake = context.settings, context.lake
    return [
        *(
            f"The table {name} is no longer in the settings. To be rid of it, delete {lake.store.url_of(name)}."
            for name in filter(settings.lacks_table, lake.table_names())
        ),
        *(
            f"The export {name} is no longer in the settings, so its files cannot be reached. Delete its destination "
            f"and its state folder, and then {lake.store.url_of(f'{EXPORTS}/{name}')}."
            for name in lake.store.folders(EXPORTS)
            if name not in settings.exports
        ),
    ]


def _other_tables(context: RunContext) -> Iterator[_Held]:
    """Each after its upstream table. A Delta table that some other tool keeps in the lake is left alone."""
    lake, specs = context.lake, downstream_tables(context.settings)
    known = {context.events: None} | {spec.table(context): spec for spec in specs}
    found = [
        *map(lake.table, lake.table_names()),
        *(lake.table(name, f"{EXPORTS}/{name}") for name in lake.store.folders(EXPORTS)),
    ]
    for table in dict.fromkeys([*known, *found]):
        if table is not context.events and (snapshot := table.open()) and (table in known or snapshot.is_ours):
            yield _Held(table, known.get(table))


def _is_behind(context: RunContext, held: _Held, period: Period) -> bool:
    own, spec = held.table.snapshot, held.spec
    if spec:
        upstream = context.lake.table(spec.upstream).open()
        return not upstream or spec.is_stale(own, upstream, period)
    with suppress(FileVanishedError):
        ledger = held.table.ledger(period, own.version(period), DownstreamLedger)
        return ledger.upstream_versions != list(map(context.events.snapshot.version, period.hours))
    return True
