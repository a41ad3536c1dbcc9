"""Reads a data file a column at a time, as Parquet stores it: a text that repeats is there once."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from cx_pipeline.lake.read import column_of, opened_parquet
from cx_pipeline.lake.table import Snapshot

_MOST_BYTES_A_ROW = 4


class RowGroup:
    """A column is read when it is first asked for."""

    def __init__(self, file: pq.ParquetFile, names: set[str], number: int) -> None:
        self._file, self._names, self.number = file, names, number
        self._arrays: dict[str, pa.Array] = {}
        self.height: int = file.metadata.row_group(number).num_rows

    def arrays(self, names: Iterable[str]) -> dict[str, pa.Array]:
        """Those that the file has."""
        names = [name for name in names if name in self._names]
        if unread := [name for name in names if name not in self._arrays]:
            table = self._file.read_row_group(self.number, unread, use_threads=False)
            for name, chunks in zip(table.column_names, table.columns, strict=True):
                self._arrays[name] = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
        return {name: self._arrays[name] for name in names}

    def frame(self, names: Iterable[str]) -> pl.DataFrame:
        return pl.DataFrame([decoded(array).alias(name) for name, array in self.arrays(names).items()])


def stored_row_groups(snapshot: Snapshot, key: str, names: Collection[str]) -> Iterator[RowGroup]:
    """Each can read those columns, until the last one has been taken."""
    with opened_parquet(snapshot, key, names.__contains__) as (source, footer):
        chunks = map(footer.row_group(0).column, range(footer.num_columns)) if footer.num_row_groups else ()
        present, repeating = set(), []
        for chunk in chunks:
            present.add(column_of(name := chunk.path_in_schema))
            # Arrow hashes a dictionary's texts again, which is wasted on a column whose values seldom repeat.
            is_small = chunk.total_uncompressed_size < _MOST_BYTES_A_ROW * chunk.num_values
            if name in names and chunk.has_dictionary_page and chunk.physical_type == "BYTE_ARRAY" and is_small:
                repeating.append(name)
        with pq.ParquetFile(source, metadata=footer, read_dictionary=repeating, pre_buffer=False) as file:
            yield from (RowGroup(file, present, number) for number in range(footer.num_row_groups))


def decoded(array: pa.Array) -> pl.Series:
    is_encoded = pa.types.is_dictionary(array.type)
    return pl.Series(array.dictionary).gather(pl.Series(array.indices)) if is_encoded else pl.Series(array)


def texts_in(array: pa.Array) -> Iterator[pa.Array]:
    """The arrays of text inside a column of any type."""
    if pa.types.is_dictionary(array.type):
        yield from texts_in(array.dictionary)
    elif pa.types.is_map(array.type):
        yield from (*texts_in(array.keys), *texts_in(array.items))
    elif pa.types.is_nested(array.type):
        yield from texts_in(array.values)
    elif array.null_count < len(array) and not pa.types.is_primitive(array.type):
        yield array if array.type == pa.string() else array.cast(pa.string())


def run_together(arrays: Iterable[pa.StringArray]) -> pl.Series:
    """Each array as one long text, without a copy. A pattern passes over that many times as fast as over its values."""
    joined = []
    for array in arrays:
        _, offsets, data = array.buffers()
        ends = np.frombuffer(offsets, np.int32)[[array.offset, array.offset + len(array)]]
        joined.append(pa.Array.from_buffers(pa.string(), 1, [None, pa.py_buffer(ends), data]))
    return pl.Series(pa.chunked_array(joined, pa.string()))
