"""Changes the type of a column, or removes one, in one commit for the whole table.

Readers fail on a file whose column has another type than the table's. So every file that holds the column is first
written again beside the old one, by any number of runs, and noted in `_staged/`. The run that notes the last one
commits them all with the new columns. Until then the table is as it was, and is built as usual.
"""

import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import msgspec

from cx_pipeline.concurrency import map_requests
from cx_pipeline.errors import FileVanishedError
from cx_pipeline.hours import Hour, HourRange, Period, parse_period
from cx_pipeline.lake.cleanup import missing_files, remind
from cx_pipeline.lake.table import Snapshot, Table
from cx_pipeline.lake.transaction import Columns, Transaction, Update

_FOLDER = "_staged"
_log = logging.getLogger(__name__)


class TableChange(NamedTuple):
    """What a snapshot needs to get its new columns."""

    columns: Columns
    updates: Mapping[str, bool]
    """The name of each staged update that would fit, and whether the change must wait for it."""


class Staging:
    """An update's name is its period, `_`, and a digest of what it was made from, so an outdated one is never used."""

    def __init__(self, table: Table) -> None:
        self._table = table

    @cached_property
    def names(self) -> set[str]:
        return {file.key.removeprefix(f"{_FOLDER}/") for file in self._table.store.files(_FOLDER)}

    def names_of(self, period: Period) -> set[str]:
        return {file.key.removeprefix(f"{_FOLDER}/") for file in self._table.store.files(_FOLDER, f"{period}_")}

    def put(self, name: str, update: Update) -> None:
        self._table.store.write(f"{_FOLDER}/{name}", msgspec.json.encode(update))

    def discard(self, periods: Collection[Period]) -> None:
        names = set(map(str, periods))
        self._table.store.delete(f"{_FOLDER}/{name}" for name in self.names if name.partition("_")[0] in names)

    def commit(self, change_for: Callable[[Snapshot], TableChange | None]) -> bool:
        """True once the change is made. False while an update is still missing, or if there is no change to make."""
        if not (change := change_for(self._table.refresh())) or not self._is_ready(change, self.names):
            return False
        updates = dict(zip(self.names, map_requests(self._read, self.names), strict=True))
        keys = {file.key for update in updates.values() if update for file in update.added}
        gone = missing_files(self._table.snapshot, keys)
        whole = {name: one for name, one in updates.items() if one and gone.isdisjoint(file.key for file in one.added)}
        self._table.store.delete(f"{_FOLDER}/{name}" for name in updates.keys() - whole.keys())
        used = {name: update for name, update in whole.items() if name in change.updates}

        def columns_for(current: Snapshot) -> Columns | None:
            now = change_for(current)
            return now.columns if now and self._is_ready(now, used) and used.keys() <= now.updates.keys() else None

        hours = HourRange.spanning([parse_period(update.period) for update in whole.values()] or [Hour.running()])
        transaction = Transaction(self._table, hours)
        for update in used.values():
            transaction.add(update)
        if not transaction.commit_with_columns(columns_for):
            return False
        _log.info("%s: changed its columns, with %d staged updates.", self._table.name, len(used))
        self._table.store.delete(f"{_FOLDER}/{name}" for name in whole)
        remind(self._table, hours, 0)  # the replaced files lie in hours that this run does not build
        return True

    @staticmethod
    def _is_ready(change: TableChange, names: Collection[str]) -> bool:
        return all(name in names for name, is_needed in change.updates.items() if is_needed)

    def _read(self, name: str) -> Update | None:
        with suppress(FileVanishedError, msgspec.MsgspecError):
            return msgspec.json.decode(self._table.store.read(f"{_FOLDER}/{name}"), type=Update)
        return None
