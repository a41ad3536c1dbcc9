"""Reads a wide, sparse table at the cost of the values that it holds, not of its columns."""

from collections.abc import Callable, Iterator

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from cx_pipeline.builds.selection import Selection
from cx_pipeline.errors import FileVanishedError, LakeError
from cx_pipeline.storage.parquet_columns import local_columns


def row_groups(
    selection: Selection, key: str, is_wanted: Callable[[str], bool] = lambda _: True
) -> Iterator[pl.DataFrame]:
    """One file as stored. Each frame has the wanted columns, less the field columns that are null in all its rows."""
    store, fields = selection.snapshot.table.store, selection.resolver.columns.by_name
    folder, _, name = key.rpartition("/")
    if (file := next(store.files(folder, starting=name), None)) is None:
        raise FileVanishedError(f"{store.url_of(key)} is gone. If it stays so, rebuild its hour with `run --force`.")
    try:
        with (
            local_columns(store, file, lambda leaf: is_wanted(_column_of(leaf))) as path,
            pq.ParquetFile(path) as parquet,
        ):
            footer = parquet.metadata
            columns = (_column_of(leaf.path) for leaf in footer.schema)
            wanted = {column: index for index, column in enumerate(columns) if is_wanted(column)}
            for number in range(footer.num_row_groups):
                group = footer.row_group(number)
                used = [
                    name for name, index in wanted.items() if name not in fields or _has_values(group.column(index))
                ]
                yield pl.DataFrame(parquet.read_row_group(number, used))
    except pa.ArrowInvalid as error:
        raise LakeError(f"{store.url_of(key)} is damaged ({error}). Rebuild its hour with `run --force`.") from None


def _column_of(leaf: str) -> str:
    return leaf.partition(".")[0]


def _has_values(chunk: pq.ColumnChunkMetaData) -> bool:
    """Statistics count an empty list as a null, so a list column is always read."""
    statistics = chunk.statistics
    if "." in chunk.path_in_schema or statistics is None or not statistics.has_null_count:
        return True
    return bool(statistics.null_count < chunk.num_values)
