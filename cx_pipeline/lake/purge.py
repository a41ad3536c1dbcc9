"""Removes periods from a table, and every trace of what a table no longer holds.

The commit that takes something out sets the mark PURGE, and the mark is cleared last. So whichever run sees it can
finish what a killed one began.
"""

import secrets
from collections.abc import Collection, Mapping

from cx_pipeline.hours import HourRange, Period, parse_period
from cx_pipeline.lake import log
from cx_pipeline.lake.cleanup import purge_files
from cx_pipeline.lake.errors import ConflictError, with_retries
from cx_pipeline.lake.staging import Staging
from cx_pipeline.lake.table import Snapshot, Table
from cx_pipeline.lake.transaction import Transaction, Update, set_marks
from cx_pipeline.lake.versions import app_id, files_mark

PURGE = "purge"


def purge_mark() -> dict[str, int]:
    """It is random, so that a run clears only the mark that it has acted on."""
    return {PURGE: 1 + secrets.randbits(40)}


def marked_periods(snapshot: Snapshot) -> dict[Period, int]:
    prefix, marks = app_id("", PURGE), snapshot.log.app_versions
    return {
        parse_period(name.removeprefix(prefix)): mark
        for name, mark in marks.items()
        if mark and name.startswith(prefix)
    }


def remove_periods(table: Table, periods: Collection[Period]) -> None:
    def attempt() -> None:
        snapshot, transaction = table.snapshot, Transaction(table, HourRange.spanning(periods))
        for period in periods:
            files, base = snapshot.files_of(period), snapshot.version(period)
            transaction.add(
                Update(str(period), base, None, [], files, {}, purge_mark(), files_mark(files), is_removal=True)
            )
        if transaction.commit():
            raise ConflictError(f"Other runs keep changing {table.name}. Run again.")

    if periods:
        with_retries(attempt, table.expire)


def purge(table: Table, marks: Mapping[Period, int], *, are_gone: bool = False) -> None:
    """Takes the periods, each with its mark as the caller saw it."""
    Staging(table).discard(marks)
    purge_files(table, marks, are_gone=are_gone)
    # After a commit with nothing in it, all that had something can be blanked.
    log.forget_history(table.store.child(log.FOLDER), set_marks(table, PURGE, lambda _: {}).log)
    if any(marks.values()):
        set_marks(
            table, PURGE, lambda now: {str(one): 0 for one, mark in marks.items() if now.mark(PURGE, one) == mark}
        )
