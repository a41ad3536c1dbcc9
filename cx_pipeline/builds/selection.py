"""Some files of a table, read as users see them."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import polars as pl

from cx_pipeline.errors import LakeError
from cx_pipeline.flatten.columns import FieldColumns
from cx_pipeline.flatten.resolver import Resolver
from cx_pipeline.hours import HourRange, Period, partition_of
from cx_pipeline.lake.engine_errors import explained_engine_errors
from cx_pipeline.lake.retrying import with_replanning
from cx_pipeline.lake.table import Snapshot, Table

Result = TypeVar("Result")

_BATCH_ROWS = 32_768


@dataclass(frozen=True)
class Selection:
    snapshot: Snapshot
    files: list[str]

    @cached_property
    def resolver(self) -> Resolver:
        """Addresses fields by path. For a table other than `events`, it knows none."""
        return Resolver(FieldColumns.from_metadata(self.snapshot.metadata))

    @property
    def rows(self) -> pl.LazyFrame:
        """With every column of the table. Select the few that you need."""
        return self.resolver.view(self.snapshot.scan(self.files))

    def whole_rows(self, key: str) -> pl.LazyFrame:
        """One file with just the columns that it holds, for work that needs every value."""
        rows = self.resolver.view(self.snapshot.scan_file(key))
        return rows.with_columns(pl.lit(value).alias(name) for name, value in partition_of(key).items())

    def batches(self) -> Iterator[pl.DataFrame]:
        """Every value, in bounded memory. Columns differ from file to file."""
        for key in self.files:
            yield from self.whole_rows(key).collect_batches(chunk_size=_BATCH_ROWS)


def select(table: Table, hours: HourRange, teams: Collection[str] = ()) -> Selection:
    if (snapshot := table.open()) is None:
        raise LakeError(
            f"The table {table.name} is not built yet in {table.store.url}. Build it with `cx-pipeline run`."
        )
    return Selection(snapshot, snapshot.files(hours, teams))


def read_table(
    table: Table, hours: HourRange, read: Callable[[Selection], Result], teams: Collection[str] = ()
) -> Result:
    """Calls `read`, and again on the newer table if a file is replaced under it."""

    def attempt() -> Result:
        with explained_engine_errors(table.store.url):
            return read(select(table, hours, teams))

    return with_replanning(attempt)


def collect_period(table: Table, period: Period, query: Callable[[pl.LazyFrame], pl.LazyFrame]) -> pl.DataFrame:
    return read_table(table, HourRange.of(period), lambda selection: query(selection.rows).collect())
