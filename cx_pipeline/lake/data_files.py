"""Writes a table's Parquet files, with the statistics that Delta readers prune by."""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import MAXYEAR, datetime, timedelta
from pathlib import Path
from types import TracebackType
from typing import Self

import msgspec
import polars as pl
import pyarrow.parquet as pq

from cx_pipeline.errors import CxError
from cx_pipeline.hours import Period, partition_folder
from cx_pipeline.lake.errors import ConflictError, explained_engine_errors
from cx_pipeline.lake.table import Table
from cx_pipeline.lake.versions import version_text

STAGED = "-staged.parquet"
"""Ends the name of a file that waits for a change of the whole table."""

_PRUNING_COLUMNS = ("timestamp", "applicationname", "severity")
_LONGEST_BOUND = 1024


class DataFile(msgspec.Struct, frozen=True):
    key: str
    size: int
    stats: str
    types: dict[str, str] = {}
    """Its columns as the table had them when it was written. They must be the same when it is committed."""
    tag: str | None = None
    is_new: bool = True


class FileWriter:
    """Writes one period's data files. As a context manager, it deletes them again if the block fails."""

    def __init__(self, table: Table, period: Period, base: int, *, staged: bool = False) -> None:
        """Staged files are for columns that the table does not have yet."""
        self.table = table
        self.period = period
        self.written: list[DataFile] = []
        self._adopted: set[str] = set()
        self._base = base
        self._staged = staged

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        if error:
            with suppress(CxError):  # a later cleanup gets what is left
                self.table.store.delete(file.key for file in self.written if file.key not in self._adopted)

    def write(
        self,
        team: str,
        rows: pl.LazyFrame,
        group_rows: int | None = None,
        tag: str | None = None,
        footer: dict[str, str] | None = None,
    ) -> int:
        """Writes the rows as one file, unless there are none, and returns their number.

        Without `group_rows`, each batch of the query is a row group.
        """
        store, unique = self.table.store, secrets.token_hex(8)
        types = {} if self._staged else self._types(rows.collect_schema())
        name = unique + STAGED if self._staged else file_name(unique, self._base, "parquet")
        key = f"{partition_folder(team, self.period)}/{name}"
        with suppress(_NoRowsError), store.create(key) as path, explained_engine_errors(store.url):
            if group_rows:
                rows.sink_parquet(path, compression_level=1, row_group_size=group_rows, metadata=footer)
            else:
                _write_batches(rows, path)
            count, stats = file_statistics(pl.scan_parquet(path, glob=False, hive_partitioning=False))
            if not count:
                raise _NoRowsError
            self.written.append(DataFile(key, path.stat().st_size, stats, types, tag))
            self.table.copies.keep(store, key, path)
            return count
        return 0

    def adopt(self, files: Sequence[DataFile]) -> None:
        """Takes files that another step wrote. A failure leaves them, since a second try may commit them."""
        self.written += files
        self._adopted.update(file.key for file in files)

    def keys_from(self, start: int) -> list[str]:
        return [file.key for file in self.written[start:]]

    def _types(self, schema: Mapping[str, pl.DataType]) -> dict[str, str]:
        """Delta commits any file. One with a column of the wrong type would break every later read."""
        snapshot = self.table.snapshot
        for name, dtype in schema.items():
            if snapshot.schema.get(name) != dtype:
                raise ConflictError(f"{self.table.name} has no column {name} of type {dtype}. Run again.")
        return {name: snapshot.types[name] for name in schema}


def _write_batches(rows: pl.LazyFrame, path: Path) -> None:
    """Polars' own sink would gather hundreds of megabytes of long texts into each row group."""
    schema = rows.collect_schema().to_frame().to_arrow().schema
    with pq.ParquetWriter(path, schema, compression="zstd", compression_level=1, store_schema=False) as file:
        for batch in filter(len, rows.collect_batches()):
            file.write_table(batch.to_arrow())


def file_name(unique: str, base: int, extension: str) -> str:
    """Once the base version is no longer current, the file can never be committed, and any run may delete it."""
    return f"{unique}-from-{version_text(base)}.{extension}"


def file_statistics(file: pl.LazyFrame) -> tuple[int, str]:
    """The number of rows, and Delta's statistics as JSON."""
    names = [name for name in file.collect_schema() if name in _PRUNING_COLUMNS]
    measures = (
        pl.struct(low=pl.min(name), high=pl.max(name), nulls=pl.col(name).null_count()).alias(name) for name in names
    )
    found = file.select(*measures, rows=pl.len()).collect(engine="streaming").row(0, named=True)
    bounds = {name: pair for name in names if (pair := _bounds(found[name]["low"], found[name]["high"]))}
    stats = {
        "numRecords": found["rows"],
        "minValues": {name: low for name, (low, _) in bounds.items()},
        "maxValues": {name: high for name, (_, high) in bounds.items()},
        "nullCount": {name: found[name]["nulls"] for name in names},
    }
    return found["rows"], msgspec.json.encode(stats).decode()


def _bounds(low: object, high: object) -> tuple[str, str] | None:
    if isinstance(low, datetime) and isinstance(high, datetime) and high.year < MAXYEAR:
        # Delta's bounds are whole milliseconds, so the upper one is rounded up.
        first, last = (time.isoformat(timespec="milliseconds") for time in (low, high + timedelta(microseconds=999)))
        return first.replace("+00:00", "Z"), last.replace("+00:00", "Z")
    if isinstance(low, str) and isinstance(high, str):
        return low[:_LONGEST_BOUND], high if len(high) <= _LONGEST_BOUND else high[:_LONGEST_BOUND] + "\U0010ffff"
    return None


class _NoRowsError(Exception):
    """Leaves the block that would publish the file."""
