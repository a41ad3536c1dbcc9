"""Some files of a table, read as users see them."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from cx_pipeline.concurrency import map_ahead
from cx_pipeline.errors import FileVanishedError, LakeError
from cx_pipeline.fields.file_tags import held_columns, incomplete_paths, overflow_test, read_tag
from cx_pipeline.fields.resolver import Resolver
from cx_pipeline.hours import HourRange, Period
from cx_pipeline.lake.errors import explained_engine_errors, with_retries
from cx_pipeline.lake.local_copies import LARGEST_DOWNLOAD
from cx_pipeline.lake.table import Snapshot, Table, partition_columns
from cx_pipeline.storage.local import LocalStore
from cx_pipeline.storage.parquet_columns import local_columns

Result = TypeVar("Result")
_Source = AbstractContextManager[Path | pa.BufferReader]

_FILES_AT_ONCE = 6
_BATCH_ROWS = 32_768
_BATCH_BYTES = 32 << 20


@dataclass(frozen=True)
class Selection:
    snapshot: Snapshot
    files: list[str]

    @cached_property
    def resolver(self) -> Resolver:
        """Addresses fields by path. A table without fields has no named columns either."""
        columns, tags = self.snapshot.field_columns, [self.snapshot.log.files[key].tag for key in self.files]
        named = self.snapshot.table.named_columns if self.snapshot.has_fields else None
        return Resolver(columns, incomplete_paths(columns, tags), named, overflow_test(tags))

    @property
    def field_columns(self) -> list[str]:
        """Those that the files hold."""
        held = held_columns(self.snapshot.log.files[key].tag for key in self.files)
        return [name for name, column in self.snapshot.field_columns.all.items() if held >> column.id & 1]

    @cached_property
    def may_overflow(self) -> bool:
        """False when the log shows that no file has anything in `overflow`."""
        tags = map(read_tag, {self.snapshot.log.files[key].tag for key in self.files})
        return any(tag is None or tag.overflow_hashes for tag in tags)

    @property
    def rows(self) -> pl.LazyFrame:
        """With every column of the table. Select the few that you need."""
        return self.resolver.view(self.snapshot.scan(self.files))

    def rows_with(self, names: Iterable[str | None]) -> pl.LazyFrame:
        """`rows`, and those of the names that are named columns."""
        return self.rows.with_columns(
            map(self.resolver.named_column, filter(set(names).__contains__, self.resolver.named))
        )

    def whole_rows(self, key: str) -> pl.LazyFrame:
        """One file as stored, with just the columns that it holds, for work that needs every value."""
        return self.snapshot.scan_file(key).with_columns(partition_columns(key))

    def batches(self) -> Iterator[pl.DataFrame]:
        """Every value, in bounded memory. Columns differ from batch to batch."""
        for key, rows in all_row_groups(self):  # Polars would read far ahead of a slow consumer
            yield rows.with_columns(partition_columns(key))


def select(table: Table, hours: HourRange, teams: Collection[str] = ()) -> Selection:
    return Selection(table.snapshot, table.snapshot.files(hours, teams))


def read_table(
    table: Table, hours: HourRange, read: Callable[[Selection], Result], teams: Collection[str] = ()
) -> Result:
    """Calls `read`, and again on the newer table if a file is replaced under it."""

    def attempt() -> Result:
        with explained_engine_errors(table.store.url):
            return read(select(table, hours, teams))

    return with_retries(attempt, table.expire)


def collect_period(table: Table, period: Period, query: Callable[[pl.LazyFrame], pl.LazyFrame]) -> pl.DataFrame:
    return read_table(table, HourRange.of(period), lambda selection: query(selection.rows).collect())


def row_groups(
    selection: Selection, key: str, is_wanted: Callable[[str], bool] = lambda _: True
) -> Iterator[pl.DataFrame]:
    """One file as stored. Each frame has the wanted columns, less the field columns that are null in all its rows."""
    yield from _read(selection.snapshot, key, _source(selection.snapshot, key, is_wanted), is_wanted)


def all_row_groups(
    selection: Selection, is_wanted: Callable[[str], bool] = lambda _: True
) -> Iterator[tuple[str, pl.DataFrame]]:
    """The `row_groups` of every file, with its key. On S3, the next few small files are fetched meanwhile."""
    snapshot, keys = selection.snapshot, selection.files
    opened = map_ahead(lambda key: _source(snapshot, key, is_wanted), keys, _FILES_AT_ONCE)
    for key, source in zip(keys, opened, strict=True):
        yield from ((key, rows) for rows in _read(snapshot, key, source, is_wanted))


def _source(snapshot: Snapshot, key: str, is_wanted: Callable[[str], bool]) -> _Source:
    """A small file on S3 takes one request. Of a larger one, only the wanted columns are fetched, on entering."""
    store, (folder, _, name) = snapshot.store_of([key]), key.rpartition("/")
    with suppress(FileVanishedError):
        if not isinstance(store, LocalStore) and key in snapshot.log.files and snapshot.size(key) <= LARGEST_DOWNLOAD:
            return nullcontext(pa.BufferReader(store.read(key)))
        if file := next(store.files(folder, starting=name), None):
            return local_columns(store, file, lambda leaf: is_wanted(_column_of(leaf)))
    raise FileVanishedError(f"{store.url_of(key)} is gone. If it stays so, rebuild its hour with `run --force`.")


def _read(snapshot: Snapshot, key: str, source: _Source, is_wanted: Callable[[str], bool]) -> Iterator[pl.DataFrame]:
    store, fields = snapshot.table.store, snapshot.field_columns.by_name
    try:
        with source as file, pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as parquet:
            footer = parquet.metadata
            columns = [_column_of(leaf.path) for leaf in footer.schema]
            sizes = columns.index("payload_bytes") if "payload_bytes" in columns else None
            wanted = {column: index for index, column in enumerate(columns) if is_wanted(column)}
            for number in range(footer.num_row_groups):
                group = footer.row_group(number)
                used = [
                    name for name, index in wanted.items() if name not in fields or _has_values(group.column(index))
                ]
                for batch in parquet.iter_batches(_rows_at_once(group, sizes), [number], used):
                    yield pl.DataFrame(batch)
    except pa.ArrowInvalid as error:
        raise LakeError(f"{store.url_of(key)} is damaged ({error}). Rebuild its hour with `run --force`.") from None


def _rows_at_once(group: pq.RowGroupMetaData, sizes: int | None) -> int:
    """The footer understates the size of values that repeat, so the smallest payload's size counts too."""
    statistics = None if sizes is None else group.column(sizes).statistics
    smallest = statistics.min if statistics and statistics.has_min_max else 0
    row_bytes: int = max(1, group.total_byte_size // max(1, group.num_rows), smallest)
    return max(1, min(_BATCH_ROWS, _BATCH_BYTES // row_bytes))


def _column_of(leaf: str) -> str:
    return leaf.partition(".")[0]


def _has_values(chunk: pq.ColumnChunkMetaData) -> bool:
    """Statistics count an empty list as a null, so a list column is always read."""
    statistics = chunk.statistics
    if "." in chunk.path_in_schema or statistics is None or not statistics.has_null_count:
        return True
    return bool(statistics.null_count < chunk.num_values)
