"""Some files of a table, read as users see them."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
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

HOUR = pl.concat_str("dt", "hr", separator="T").alias("hour")
"""A row's hour, as users write it."""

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


def is_in_time(hours: HourRange) -> pl.Expr:
    """For rows with a `timestamp`, where the range starts or ends at a time."""
    time = pl.col("timestamp")
    return pl.all_horizontal(time >= hours.since if hours.since else True, time <= hours.until if hours.until else True)


def is_in_hours(hours: HourRange) -> pl.Expr:
    first, last = hours.names()
    return HOUR.is_between(pl.lit(first), pl.lit(last))


def has_hours_in_days(snapshot: Snapshot) -> bool:
    """True for a daily table whose rows are each of one hour."""
    return "hr" in snapshot.schema


def has_times(snapshot: Snapshot) -> bool:
    return isinstance(snapshot.schema.get("timestamp"), pl.Datetime)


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
    selection: Selection, key: str, is_wanted: Callable[[str], bool] = lambda _: True, only: int | None = None
) -> Iterator[pl.DataFrame]:
    """One file as stored, or `only` one of its row groups.

    Each frame has the wanted columns, less the field columns that are null in all its rows.
    """
    snapshot = selection.snapshot
    yield from _read(snapshot, key, _source(snapshot, key, is_wanted, only), is_wanted, only)


def all_row_groups(
    selection: Selection, is_wanted: Callable[[str], bool] = lambda _: True
) -> Iterator[tuple[str, pl.DataFrame]]:
    """The `row_groups` of every file, with its key. On S3, the next few small files are fetched meanwhile."""
    snapshot, keys = selection.snapshot, selection.files
    opened = map_ahead(lambda key: _source(snapshot, key, is_wanted), keys, _FILES_AT_ONCE)
    for key, source in zip(keys, opened, strict=True):
        yield from ((key, rows) for rows in _read(snapshot, key, source, is_wanted))


@contextmanager
def opened_parquet(
    snapshot: Snapshot, key: str, is_wanted: Callable[[str], bool]
) -> Iterator[tuple[Path | pa.BufferReader, pq.FileMetaData]]:
    """A file from which the wanted columns can be read, and its footer."""
    with _explained_damage(snapshot, key), _source(snapshot, key, is_wanted) as file:
        yield file, pq.read_metadata(file)


@contextmanager
def _explained_damage(snapshot: Snapshot, key: str) -> Iterator[None]:
    try:
        yield
    except pa.ArrowInvalid as error:
        url = snapshot.table.store.url_of(key)
        raise LakeError(f"{url} is damaged ({error}). Rebuild its hour with `run --force`.") from None


def _source(snapshot: Snapshot, key: str, is_wanted: Callable[[str], bool], only: int | None = None) -> _Source:
    """A small file on S3 takes one request. Of a larger one, only the wanted columns are fetched, on entering."""
    store, (folder, _, name) = snapshot.store_of([key]), key.rpartition("/")
    with suppress(FileVanishedError):
        if not isinstance(store, LocalStore) and key in snapshot.log.files and snapshot.size(key) <= LARGEST_DOWNLOAD:
            return nullcontext(pa.BufferReader(store.read(key)))
        if file := next(store.files(folder, starting=name), None):
            return local_columns(store, file, lambda leaf: is_wanted(column_of(leaf)), only)
    raise FileVanishedError(f"{store.url_of(key)} is gone. If it stays so, rebuild its hour with `run --force`.")


def _read(
    snapshot: Snapshot, key: str, source: _Source, is_wanted: Callable[[str], bool], only: int | None = None
) -> Iterator[pl.DataFrame]:
    fields = snapshot.field_columns.by_name
    with (
        _explained_damage(snapshot, key),
        source as file,
        pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as parquet,
    ):
        footer = parquet.metadata
        columns = [column_of(leaf.path) for leaf in footer.schema]
        sizes = columns.index("payload_bytes") if "payload_bytes" in columns else None
        wanted = {column: index for index, column in enumerate(columns) if is_wanted(column)}
        for number in range(footer.num_row_groups) if only is None else [only]:
            group = footer.row_group(number)
            used = [name for name, index in wanted.items() if name not in fields or _has_values(group.column(index))]
            for batch in parquet.iter_batches(_rows_at_once(group, sizes), [number], used):
                yield pl.DataFrame(batch)


def _rows_at_once(group: pq.RowGroupMetaData, sizes: int | None) -> int:
    """The footer understates the size of values that repeat, so the smallest payload's size counts too."""
    statistics = None if sizes is None else group.column(sizes).statistics
    smallest = statistics.min if statistics and statistics.has_min_max else 0
    row_bytes: int = max(1, group.total_byte_size // max(1, group.num_rows), smallest)
    return max(1, min(_BATCH_ROWS, _BATCH_BYTES // row_bytes))


def column_of(leaf: str) -> str:
    return leaf.partition(".")[0]


def _has_values(chunk: pq.ColumnChunkMetaData) -> bool:
    """Statistics count an empty list as a null, so a list column is always read."""
    statistics = chunk.statistics
    if "." in chunk.path_in_schema or statistics is None or not statistics.has_null_count:
        return True
    return bool(statistics.null_count < chunk.num_values)
