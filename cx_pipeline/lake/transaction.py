"""How a table changes: files are written under new names, and one commit then swaps them in.

A period is committed only if its version is still the one that its plan started from. New columns get a commit of
their own, before any file uses them, so that runs side by side agree on names and types.
"""

import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from types import TracebackType
from typing import Self, TypeVar

import deltalake
import msgspec
import polars as pl
from deltalake.transaction import AddAction, RemoveAction

from cx_pipeline.concurrency import together
from cx_pipeline.errors import CxError, LakeError
from cx_pipeline.hours import HourRange, Period, parse_period, partition_folder, partition_of
from cx_pipeline.lake.cleanup import missing_files, remind
from cx_pipeline.lake.errors import explained_engine_errors, with_retries
from cx_pipeline.lake.table import Metadata, Snapshot, Table, delta_fields
from cx_pipeline.lake.versions import APP_PREFIX, NO_VERSION, new_version, version_text

Result = TypeVar("Result")
NewColumns = tuple[Mapping[str, pl.DataType], Metadata]

_ROW_GROUP_ROWS = 32_768
_ROW_GROUP_BYTES = 32 << 20
_LONGEST_RUN_SECONDS = 3600
_COMMIT_TRIES = 40


class DataFile(msgspec.Struct, frozen=True):
    """Written, and not committed yet."""

    key: str
    size: int
    rows: int
    types: dict[str, str]


class Update(msgspec.Struct, frozen=True):
    """The next state of one period, ready to commit."""

    period: str
    base: int
    """The version that the plan started from."""
    inputs: int
    """The fingerprint of what it was built from."""
    added: list[DataFile]
    removed: list[str]
    side_files: dict[str, bytes]
    """By the ending of their names. One is the ledger."""


class FileWriter:
    """Writes one period's data files. As a context manager, it deletes them again if the block fails."""

    def __init__(self, table: Table, period: Period, base: int) -> None:
        self.table = table
        self.period = period
        self.written: list[DataFile] = []
        self._base = base

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if error:
            with suppress(CxError):  # a later cleanup gets what is left
                self.table.store.delete(file.key for file in self.written)

    def write(self, team: str, rows: pl.LazyFrame, row_bytes: int = 1) -> int:
        """Writes the rows as one file, unless there are none, and returns their number. `row_bytes` is an average."""
        store, types = self.table.store, {name: str(dtype) for name, dtype in rows.collect_schema().items()}
        if name := _unknown_column(types, self.table.snapshot):
            raise LakeError(f"{self.table.name} has no column {name} of type {types[name]}. Run again.")
        key = f"{partition_folder(team, self.period)}/{_file_name(secrets.token_hex(8), self._base, 'parquet')}"
        with suppress(_NoRowsError), store.create(key) as path, explained_engine_errors(store.url):
            rows.sink_parquet(
                path, compression_level=1, row_group_size=max(1, min(_ROW_GROUP_ROWS, _ROW_GROUP_BYTES // row_bytes))
            )
            count: int = pl.scan_parquet(path, glob=False, hive_partitioning=False).select(pl.len()).collect().item()
            if not count:
                raise _NoRowsError
            self.written.append(DataFile(key, path.stat().st_size, count, types))
            self.table.copies.keep(store, key, path)
            return count
        return 0


class Transaction:
    """Commits the updates of any number of periods together. Begin it before their files are written."""

    def __init__(self, table: Table, hours: HourRange) -> None:
        self._table = table
        self._updates: dict[int, Update] = {}
        """By the version that each will have."""
        remind(table, hours, time.time() + _LONGEST_RUN_SECONDS)  # in case this process dies

    def add(self, update: Update) -> None:
        self._updates[new_version(update.inputs, replacing=update.base)] = update

    def commit(self) -> list[Period]:
        """Returns the periods that were left out, because they have changed since their plans were made."""
        added = {file.key for update in self._updates.values() for file in update.added}
        gone, *_ = together(
            partial(missing_files, self._table.snapshot, added),  # Delta would commit one, and break every later read
            self._table.refresh,
            *(partial(self._write_side_files, version) for version in self._updates),
        )
        whole = {
            version: update
            for version, update in self._updates.items()
            if gone.isdisjoint(file.key for file in update.added)
        }
        current = with_retries(lambda: self._commit(self._table.snapshot, whole), self._table.expire, _COMMIT_TRIES)
        return [
            parse_period(update.period)
            for version, update in self._updates.items()
            if current.version(update.period) != version
        ]

    def _write_side_files(self, version: int) -> None:
        update = self._updates[version]
        for kind, content in update.side_files.items():
            name = _file_name(version_text(version), update.base, kind)
            self._table.write_side_file(update.period, version, name, kind, content)

    def _commit(self, current: Snapshot, updates: Mapping[int, Update]) -> Snapshot:
        # If an earlier try went through and only its answer was lost, no update is left here.
        due = {
            version: update
            for version, update in updates.items()
            if current.version(update.period) == update.base
            and not any(_unknown_column(file.types, current) for file in update.added)
        }
        if not due:
            return current
        actions = [action for update in due.values() for action in _actions(update)]
        properties = _with_versions({update.period: version for version, update in due.items()})
        return self._table.commit(
            current,
            lambda delta: delta.create_write_transaction(
                actions, "append", current.delta_schema, current.partitions, commit_properties=properties
            ),
        )


def claim_columns(table: Table, plan: Callable[[Snapshot], NewColumns]) -> list[str]:
    """Adds the columns that `plan` finds missing, and plans again whenever another run changes the table first."""

    def add(current: Snapshot) -> list[str]:
        schema, metadata = plan(current)
        if schema:
            table.commit(current, lambda delta: delta.alter.add_columns(delta_fields(schema, metadata)))
        return list(schema)

    return _committing(table, add) if plan(table.snapshot)[0] else []


def adopt_schema(table: Table, schema: Mapping[str, pl.DataType]) -> None:
    """Makes a derived table able to hold `schema`.

    One column cannot have two types. So when new settings retype one, the table starts over, with every period unbuilt.
    """

    def is_retyped(current: Snapshot) -> bool:
        return any(current.schema.get(name, dtype) != dtype for name, dtype in schema.items())

    def start_over(current: Snapshot) -> None:
        if is_retyped(current):
            fields = delta_fields({**schema, **dict.fromkeys(current.partitions, pl.String())})
            properties = _with_versions(dict.fromkeys(current.versions, NO_VERSION))
            table.commit(
                current,
                lambda delta: delta.create_write_transaction(
                    [], "overwrite", deltalake.Schema(fields), current.partitions, commit_properties=properties
                ),
            )
            table.store.delete(current.files(HourRange()))

    if is_retyped(table.snapshot):
        _committing(table, start_over)
    claim_columns(table, lambda current: ({name: schema[name] for name in schema if name not in current.schema}, {}))


def _committing(table: Table, commit: Callable[[Snapshot], Result]) -> Result:
    """Calls `commit` on the newest snapshot, for as long as other runs commit first."""
    return with_retries(lambda: commit(table.refresh()), table.expire, _COMMIT_TRIES)


def _with_versions(versions: Mapping[str, int]) -> deltalake.CommitProperties:
    transactions = [deltalake.Transaction(APP_PREFIX + period, version) for period, version in versions.items()]
    return deltalake.CommitProperties(app_transactions=transactions)


def _actions(update: Update) -> Iterable[AddAction | RemoveAction]:
    now = time.time_ns() // 10**6
    for file in update.added:
        yield AddAction(file.key, file.size, {**partition_of(file.key)}, now, True, f'{{"numRecords":{file.rows}}}')
    for key in update.removed:
        yield RemoveAction(key, True, now, partition_values={**partition_of(key)})


def _file_name(unique: str, base: int, extension: str) -> str:
    """Once the base version is no longer current, the file can never be committed, and any run may delete it."""
    return f"{unique}-from-{version_text(base)}.{extension}"


def _unknown_column(types: Mapping[str, str], snapshot: Snapshot) -> str | None:
    """A column that the table lacks, or has with another type. Delta would commit it, and break every later read."""
    return next((name for name, dtype in types.items() if str(snapshot.schema.get(name)) != dtype), None)


class _NoRowsError(Exception):
    """Leaves the block that would publish the file."""
