"""How a table changes: files are written under new names, and one commit then swaps them in.

A period is committed only if its version is still the one that its plan started from. New columns get a commit of
their own, before any file uses them, so that runs side by side agree on names and types.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

import deltalake
import msgspec
import polars as pl

from cx_pipeline.concurrency import together
from cx_pipeline.hours import HourRange, Period, parse_period, partition_of
from cx_pipeline.lake.cleanup import SLACK_SECONDS, missing_files, remind
from cx_pipeline.lake.data_files import DataFile, file_name
from cx_pipeline.lake.errors import with_retries
from cx_pipeline.lake.log import TAG
from cx_pipeline.lake.table import Metadata, Snapshot, Table, delta_fields
from cx_pipeline.lake.versions import FILES, NO_VERSION, app_id, files_mark, new_version, version_text

Result = TypeVar("Result")
Columns = tuple[Mapping[str, pl.DataType], Metadata]
"""All of a table's, without the partition columns."""

_LONGEST_RUN_SECONDS = 3600
_COMMIT_TRIES = 40


class Update(msgspec.Struct, frozen=True):
    """The next state of one period, ready to commit."""

    period: str
    base: int
    """The version that the plan started from."""
    inputs: int | None
    """The fingerprint of what it was built from. None for a rewrite, which keeps the version and the ledger."""
    added: list[DataFile]
    """A file that the table holds already only gets its new tag."""
    removed: list[str]
    side_files: dict[str, bytes] = {}
    """By the ending of their names. One is the ledger."""
    marks: dict[str, int] = {}
    repairs: int = 0
    """The `files_mark` of what another tool has left of the period, if this update puts that right."""
    is_removal: bool = False
    """The period is left as if it had never been built."""


class Transaction:
    """Commits the updates of any number of periods together. Begin it before their files are written."""

    def __init__(self, table: Table, hours: HourRange) -> None:
        self._table = table
        self._updates: list[tuple[int, Update]] = []
        """Each with the version that its period will have."""
        remind(table, hours, time.time() + _LONGEST_RUN_SECONDS + SLACK_SECONDS - 1)  # in case this process dies

    def add(self, update: Update) -> None:
        version = update.base if update.inputs is None else new_version(update.inputs, replacing=update.base)
        self._updates.append((NO_VERSION if update.is_removal else version, update))

    def commit(self) -> list[Period]:
        """Returns the periods that were left out, because they have changed since their plans were made."""
        gone = self._prepare()

        def commit_those_that_fit(current: Snapshot) -> Snapshot:
            # If an earlier try went through and only its answer was lost, none fits any more.
            due = [pair for pair in self._updates if _fits(pair[1], current, gone) and not _is_in(current, *pair)]
            return self._table.commit(current, _actions(current, due)) if due else current

        current = _until_committed(self._table, commit_those_that_fit)
        return [
            parse_period(update.period) for version, update in self._updates if not _is_in(current, version, update)
        ]

    def commit_with_columns(self, columns_for: Callable[[Snapshot], Columns | None]) -> bool:
        """Commits every update together with new columns, or nothing if `columns_for` finds that they no longer do."""
        if self._prepare():
            return False

        def commit_all(current: Snapshot) -> bool:
            if columns := columns_for(current):
                self._table.commit(current, [_metadata_action(current, columns), *_actions(current, self._updates)])
            return columns is not None

        return _until_committed(self._table, commit_all)

    def _prepare(self) -> set[str]:
        """Returns the new files that are gone. Delta would commit one, and that would break every later read."""
        added = {file.key for _, update in self._updates for file in update.added}
        gone, *_ = together(
            partial(missing_files, self._table.snapshot, added),
            self._table.refresh,
            *(partial(self._write_side_files, *pair) for pair in self._updates if pair[1].side_files),
        )
        return set(gone)

    def _write_side_files(self, version: int, update: Update) -> None:
        for kind, content in update.side_files.items():
            name = file_name(version_text(version), update.base, kind)
            self._table.write_side_file(update.period, version, name, kind, content)


def change_columns(table: Table, columns_for: Callable[[Snapshot], Columns | None]) -> None:
    """Commits the columns that `columns_for` gives, if any, and asks again whenever another run commits first.

    They may lack a column only if no file holds it.
    """

    def change(current: Snapshot) -> None:
        if columns := columns_for(current):
            table.commit(current, [_metadata_action(current, columns)])

    _until_committed(table, change)


def set_marks(table: Table, name: str, marks_for: Callable[[Snapshot], Mapping[str, int]]) -> Snapshot:
    """Makes a commit that holds nothing but those periods' marks, even if there are none."""

    def commit(current: Snapshot) -> Snapshot:
        return table.commit(
            current, [_app_transaction(app_id(one, name), mark) for one, mark in marks_for(current).items()]
        )

    return _until_committed(table, commit)


def _until_committed(table: Table, commit: Callable[[Snapshot], Result]) -> Result:
    return with_retries(lambda: commit(table.snapshot), table.expire, _COMMIT_TRIES)


def _fits(update: Update, current: Snapshot, gone: set[str]) -> bool:
    held = current.log.files
    return (
        current.version(update.period) == update.base
        and all(key in held for key in update.removed)
        and all(file.key in held for file in update.added if not file.is_new)
        and all(file.key not in gone and file.types.items() <= current.types.items() for file in update.added)
    )


def _is_in(current: Snapshot, version: int, update: Update) -> bool:
    held = current.log.files
    return (
        current.version(update.period) == version
        and all(file.key in held and held[file.key].tag == file.tag for file in update.added)
        and not any(key in held for key in update.removed)
    )


def _actions(current: Snapshot, updates: list[tuple[int, Update]]) -> Iterator[dict[str, Any]]:
    now = time.time_ns() // 10**6
    files = {update.period: set(current.files_of(update.period)) for _, update in updates}
    for version, update in updates:
        for key in update.removed:
            yield {"remove": {**_file(key), "deletionTimestamp": now, "dataChange": True}}
        for file in update.added:
            details = {"size": file.size, "modificationTime": now, "dataChange": file.is_new, "stats": file.stats}
            yield {"add": {**_file(file.key), **details, "tags": {TAG: file.tag} if file.tag else None}}
        files[update.period] -= set(update.removed)
        files[update.period] |= {file.key for file in update.added}
        if update.inputs is not None or update.is_removal:
            yield _app_transaction(app_id(update.period), version)
        for name, number in update.marks.items():
            if number != current.mark(name, update.period):
                yield _app_transaction(app_id(update.period, name), number)
    repaired = {(update.period, update.repairs) for _, update in updates}
    for period, keys in files.items():
        # Another tool's change stays visible until an update has dealt with it.
        if not current.was_edited(period) or (period, files_mark(current.files_of(period))) in repaired:
            yield _app_transaction(app_id(period, FILES), files_mark(keys))


def _file(key: str) -> dict[str, Any]:
    return {"path": quote(key, safe="/=+"), "partitionValues": partition_of(key)}


def _app_transaction(name: str, version: int) -> dict[str, Any]:
    return {"txn": {"appId": name, "version": version}}


def _metadata_action(current: Snapshot, columns: Columns) -> dict[str, Any]:
    """Columns keep their places, and new ones come last, so that a reader's column order only ever grows."""
    types = {**columns[0], **dict.fromkeys(current.partitions, pl.String())}
    in_order = {
        name: types[name] for name in (*(field.name for field in current.delta_schema.fields), *types) if name in types
    }
    schema = deltalake.Schema(delta_fields(in_order, columns[1]))
    return {"metaData": msgspec.structs.replace(current.log.metadata, schema_string=schema.to_json())}
