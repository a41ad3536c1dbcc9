"""The values of many JSON documents as one long list, so that nothing takes room for the fields that a row lacks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from cx_pipeline.fields.kinds import ROW
from cx_pipeline.flatten.kernels.interface import PADDING, USAGE, Bytes, Ints, Records
from cx_pipeline.flatten.kernels.machine_code import call

_PADDING = pl.Series([" " * PADDING]).to_arrow().cast(pa.string())


@dataclass(frozen=True)
class Cells:
    """A cell is a field's number and a text: a string as it is, and any other value as JSON."""

    keys: pa.StringArray
    """For each field's number, its key (`Field.key`) or the name of a fixed column."""
    fields: Ints
    texts: pa.StringArray
    """Its buffer of bytes is padded."""
    starts: Ints
    """Each document's first cell, and then the number of cells."""
    documents: Ints
    """Each row's document. Rows may share one."""

    @classmethod
    def of_frame(cls, cells: pl.DataFrame, rows: int) -> Self:
        """The reverse of `to_frame`, for cells in any order."""
        cells = cells.sort(ROW, maintain_order=True)
        keys = as_arrow(cells["key"]).dictionary_encode()
        starts = np.searchsorted(cells[ROW].to_numpy(), np.arange(rows + 1))
        return cls(keys.dictionary, numbers(keys.indices), padded([as_arrow(cells["text"])]), ints(starts), up_to(rows))

    def to_frame(self) -> pl.DataFrame:
        """A row for each cell of each row: `row`, `key` and `text`."""
        first, counts = self.starts[self.documents], self.counts()
        cells = np.repeat(first - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
        return self.frame_of(cells, np.repeat(up_to(len(counts)), counts))

    def copy(self) -> "Cells":
        """With only what its rows use, and sharing no memory with the original."""
        offsets, values = buffers_of(self.texts)
        firsts, ends = self.starts.take(self.documents), self.starts[1:].take(self.documents)
        cells = min((ends - firsts).sum(), len(self.fields))
        size = min((offsets.take(ends) - offsets.take(firsts)).sum(), len(values))
        new_numbers, starts = np.full(len(self.starts), -1, np.int32), np.empty(len(self.documents) + 1, np.int32)
        new = allocate(cells, np.int32), allocate(cells + 1, np.int32), allocate(size + PADDING, np.uint8)
        taken = call(
            "columns.take", self.documents, self.starts, self.fields, offsets, values, new_numbers, starts, *new
        )
        texts, keys = texts_of(new[1][: starts[taken] + 1], new[2]), pa.concat_arrays([self.keys])
        return Cells(keys, new[0][: starts[taken]], texts, starts[: taken + 1], new_numbers[self.documents])

    def frame_of(self, cells: Ints, rows: Ints) -> pl.DataFrame:
        keys, texts = self.keys.take(as_indices(self.fields[cells])), self.texts.take(as_indices(cells))
        return pl.DataFrame({ROW: rows.astype(np.uint32), "key": pl.Series(keys), "text": pl.Series(texts)})

    def for_rows(self, rows: Ints | slice) -> Self:
        return replace(self, documents=self.documents[rows])

    def counts(self) -> Ints:
        """Of each row's cells."""
        return self.starts[1:].take(self.documents) - self.starts.take(self.documents)

    def documents_of(self, cells: Ints) -> Ints:
        return np.repeat(up_to(len(self.starts) - 1), np.diff(self.starts))[cells]

    def usage(self, group_ends: Ints) -> Records:
        """For each group of rows and each field that it uses: the number of values, and the bytes of their texts."""
        most = min(len(group_ends) * len(self.keys), int(self.counts().sum()))
        usage, latest = np.empty(most, USAGE), np.full(len(self.keys), -1, np.int32)
        offsets, _ = buffers_of(self.texts)
        used = call("columns.count", self.documents, group_ends, self.starts, self.fields, offsets, latest, usage)
        return usage[:used]


def padded(chunks: Sequence[pa.StringArray]) -> pa.StringArray:
    """A copy in one piece, which a kernel may read past the end of."""
    return pa.concat_arrays([*chunks, _PADDING])[:-1]


def buffers_of(texts: pa.StringArray) -> tuple[Ints, Bytes]:
    _, offsets, data = texts.buffers()
    return np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset), np.frombuffer(data, np.uint8)


def texts_of(offsets: Ints, values: Bytes) -> pa.StringArray:
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(values)])


def allocate(length: int, dtype: DTypeLike) -> NDArray[Any]:
    """Arrow's allocator hands out pages that were used before. New ones cost as much to get as to fill."""
    return np.frombuffer(pa.allocate_buffer(length * np.dtype(dtype).itemsize), dtype)


def as_arrow(texts: pl.Series) -> pa.StringArray:
    return texts.rechunk().to_arrow().cast(pa.string())


def ints(values: Any) -> Ints:
    return np.ascontiguousarray(values, np.int32)


def up_to(length: int) -> Ints:
    return np.arange(length, dtype=np.int32)


def numbers(array: pa.Int32Array) -> Ints:
    return np.frombuffer(array.buffers()[1], np.int32, len(array), 4 * array.offset)


def as_indices(positions: Ints) -> pa.Int32Array:
    """`pa.array` would import pandas where that is installed, which takes as long as a small build."""
    return pa.Array.from_buffers(pa.int32(), len(positions), [None, pa.py_buffer(ints(positions))])
