"""One attempt to change one period of a table, in one commit or not at all."""

import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from types import TracebackType
from typing import Self

import deltalake
import msgspec
import polars as pl
from deltalake.transaction import AddAction, RemoveAction

from cx_pipeline.errors import CxError, FileVanishedError, LakeError
from cx_pipeline.hours import HourRange, Period, partition_folder, partition_of
from cx_pipeline.lake.cleanup import remind
from cx_pipeline.lake.engine_errors import explained_engine_errors
from cx_pipeline.lake.retries import LostRaceError, reopen, retry_commit
from cx_pipeline.lake.side_files import LEDGER, encode_ledger, side_folder, token_text
from cx_pipeline.lake.table import Snapshot
from cx_pipeline.lake.versions import app_id, new_token

_ROW_GROUP_ROWS = 32_768
_ROW_GROUP_BYTES = 32 << 20
_LONGEST_RUN_SECONDS = 3600


class Transaction:
    """Used as a context manager, it deletes its files when it ends without a commit."""

    def __init__(self, snapshot: Snapshot, period: Period, base: int, inputs: int) -> None:
        """`base` is the token that the plan started from, and `inputs` the fingerprint of what it reads."""
        self.snapshot = snapshot
        """Whoever changes the schema puts the newer snapshot here."""
        self.period = period
        self.token = new_token(inputs, replacing=base)
        self._base = base
        self._store = snapshot.table.store
        self._added: list[AddAction] = []
        self._removed: list[str] = []
        self._side_files: list[str] = []
        self._may_have_committed = False

    @property
    def added(self) -> list[str]:
        return [action.path for action in self._added]

    def __enter__(self) -> Self:
        remind(self.snapshot.table, self.period, time.time() + _LONGEST_RUN_SECONDS)  # in case this process dies
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if error and not self._may_have_committed:
            with suppress(CxError):  # a later run's sweep gets what is left
                self._store.delete([*self.added, *self._side_files])

    def add(self, team: str, rows: pl.LazyFrame, row_bytes: int = 1) -> int:
        """Writes the rows as one file, unless there are none, and returns their number. `row_bytes` is an average."""
        # Delta commits any file. One of the wrong type would break every later read.
        for name, dtype in rows.collect_schema().items():
            if self.snapshot.schema.get(name) != dtype:
                raise LakeError(f"{self.snapshot.table.name} has no column {name} of type {dtype}. Run again.")
        key = f"{partition_folder(team, self.period)}/{self._name(secrets.token_hex(8), 'parquet')}"
        with suppress(_NoRowsError), self._store.create(key) as path, explained_engine_errors(self._store.url):
            rows.sink_parquet(
                path, compression_level=1, row_group_size=max(1, min(_ROW_GROUP_ROWS, _ROW_GROUP_BYTES // row_bytes))
            )
            count = pl.scan_parquet(path, glob=False, hive_partitioning=False).select(pl.len()).collect().item()
            if not count:
                raise _NoRowsError
            partition = {"team_id": team, **self.period.partition}
            self._added.append(
                AddAction(key, path.stat().st_size, partition, _now(), True, f'{{"numRecords":{count}}}')
            )
            return int(count)
        return 0

    def remove(self, keys: Iterable[str]) -> None:
        self._removed.extend(keys)

    def attach(self, kind: str, content: bytes) -> None:
        """A side file that lives as long as this commit is the period's current one."""
        key = f"{side_folder(self.period)}/{self._name(token_text(self.token), kind)}"
        self._side_files.append(key)
        self._store.write(key, content)

    def commit(self, ledger: msgspec.Struct) -> None:
        self.attach(LEDGER, encode_ledger(ledger))
        self._check_files_exist()
        retry_commit(reopen(self.snapshot), self._commit)

    def _name(self, unique: str, extension: str) -> str:
        """Once the base token is no longer current, the file can never be committed, and any run may delete it."""
        return f"{unique}-from-{token_text(self._base)}.{extension}"

    def _check_files_exist(self) -> None:
        folders = {key.rpartition("/")[0] for key in self.added}
        if missing := set(self.added) - {file.key for folder in folders for file in self._store.files(folder)}:
            raise FileVanishedError(f"{self._store.url_of(missing.pop())} was deleted before it was committed.")

    def _commit(self, current: Snapshot) -> None:
        # Delta sees a conflict only with commits after this snapshot, so earlier ones are compared here.
        token = current.token(self.period)
        if token == self.token:  # an earlier try went through, and only its answer was lost
            return
        if token != self._base:
            self._may_have_committed = not set(self.added).isdisjoint(current.files(HourRange.of(self.period)))
            raise LostRaceError(f"Other runs keep changing {current.table.name} for {self.period}. Run again.")
        if any(current.schema.get(name) != dtype for name, dtype in self.snapshot.schema.items()):
            raise LostRaceError(f"A run with other settings keeps changing the columns of {current.table.name}.")
        self._may_have_committed = True
        current.delta.create_write_transaction(
            [*self._added, *(self._removal(key) for key in self._removed)],
            mode="append",
            schema=current.delta.schema(),
            partition_by=current.partitions,
            commit_properties=deltalake.CommitProperties(
                app_transactions=[deltalake.Transaction(app_id(self.period), self.token)]
            ),
        )

    @staticmethod
    def _removal(key: str) -> RemoveAction:
        return RemoveAction(key, True, _now(), partition_values={**partition_of(key)})


class _NoRowsError(Exception):
    """Leaves the block that would publish the file."""


def _now() -> int:
    return time.time_ns() // 10**6
