"""The values of many JSON documents as one long list, so that nothing takes room for the fields that a row lacks."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from cx_pipeline.fields.kinds import ROW, spread
from cx_pipeline.flatten.kernels.interface import PADDING, USAGE, Bytes, Ints, Records
from cx_pipeline.flatten.kernels.machine_code import call

Flags = NDArray[np.bool]

_PADDING = pl.Series([" " * PADDING]).to_arrow().cast(pa.string())


@dataclass(frozen=True)
class Cells:
    """A document is a run of cells. A cell is the number of a value, which is a field and a text.

    The text of a string is the string, and that of any other value is its JSON.
    """

    keys: pa.StringArray
    """For each field's number, its key (`Field.key`) or the name of a fixed column."""
    fields: Ints
    """Of each value."""
    texts: pa.StringArray
    """Of each value. Its buffer of bytes is padded."""
    cells: Ints
    starts: Ints
    """Each document's first cell, and then the number of cells."""
    documents: Ints
    """Each row's document. Rows may share one."""

    @classmethod
    def of_frame(cls, cells: pl.DataFrame, rows: int) -> Self:
        """The reverse of `to_frame`, for cells in any order."""
        keys = as_arrow(cells["key"]).dictionary_encode()
        texts = as_arrow(pl.concat([cells["text"], pl.Series(_PADDING)]))[:-1]  # as `padded`, with one copy less
        order = np.argsort(its_rows := cells[ROW].to_numpy(), kind="stable")
        starts = np.searchsorted(its_rows[order], np.arange(rows + 1, dtype=its_rows.dtype))
        return cls(keys.dictionary, numbers(keys.indices), texts, ints(order), ints(starts), up_to(rows))

    def to_frame(self) -> pl.DataFrame:
        """A row for each cell of each row: `row`, `key` and `text`."""
        counts = self.counts()
        cells = runs(self.starts[self.documents], counts)
        return self.frame_of(self.cells[cells], np.repeat(up_to(len(counts)), counts))

    def frame_of(self, values: Ints, rows: Ints) -> pl.DataFrame:
        keys, texts = self.keys.take(as_indices(self.fields[values])), self.texts.take(as_indices(values))
        return pl.DataFrame({ROW: rows.astype(np.uint32), "key": pl.Series(keys), "text": pl.Series(texts)})

    @property
    def arrays(self) -> tuple[Ints, Ints, Ints, Ints, Ints, Bytes]:
        """As the kernels take them."""
        return self.documents, self.starts, self.cells, self.fields, *buffers_of(self.texts)

    def copy(self) -> "Cells":
        """With only what its rows use, and sharing no memory with the original."""
        rows, count = len(self.documents), int(self.counts().sum())
        most = min(count, len(self.fields))
        starts, cells, new_values = (
            np.empty(rows + 1, np.int32),
            allocate(count, np.int32),
            np.full_like(self.fields, -1),
        )
        fields, offsets, texts = room_for_values(most, len(buffers_of(self.texts)[1]))
        values = call("columns.take", *self.arrays, new_values, starts, cells, fields, offsets, texts)
        return Cells(
            pa.concat_arrays([self.keys]), *kept_values(values, fields, offsets, texts), cells, starts, up_to(rows)
        )

    def for_rows(self, rows: Ints | slice) -> Self:
        return replace(self, documents=self.documents[rows])

    def with_keys(self, cells: Ints, keys: pl.Series) -> Self:
        """Those cells keep their texts, and have those keys."""
        texts, new = self.texts.take(as_indices(self.cells[cells])), self.cells.copy()
        new[cells] = len(self.fields) + np.arange(len(cells))
        all_keys, fields = self._numbered(keys)
        return replace(
            self, keys=all_keys, fields=np.append(self.fields, fields), texts=padded([self.texts, texts]), cells=new
        )

    def with_values(self, values: Ints, keys: pl.Series, texts: pl.Series) -> Self:
        """Those values have those keys and texts instead."""
        fields, places = self.fields.copy(), up_to(len(self.fields))
        all_keys, fields[values] = self._numbered(keys)
        places[values] = len(places) + np.arange(len(values))
        in_place = pa.concat_arrays([self.texts, as_arrow(texts)]).take(as_indices(places))
        return replace(self, keys=all_keys, fields=fields, texts=padded([in_place]))

    def without(self, is_gone: Flags) -> Self:
        """Takes a flag for each value."""
        if not is_gone.any():
            return self
        stays = ~is_gone.take(self.cells)
        return replace(self, cells=self.cells[stays], starts=ints(np.append(0, stays.cumsum())[self.starts]))

    def only(self, is_wanted: Callable[[str], bool]) -> Self:
        """The cells whose keys pass the test."""
        return self.without(np.array([not is_wanted(key) for key in self.keys.to_pylist()], np.bool).take(self.fields))

    def renamed(self, new_key: Callable[[str], str]) -> Self:
        return replace(self, keys=as_arrow(pl.Series(list(map(new_key, self.keys.to_pylist())), dtype=pl.String)))

    def spliced(self, values: Ints, other: "Cells") -> "Cells":
        """Wherever one of those values is, the cells of its row of `other` take its place."""
        firsts, lengths = len(other.cells) + up_to(len(self.fields)), np.ones(len(self.fields), np.int32)
        firsts[values], lengths[values] = other.starts[other.documents], other.counts()
        counts = lengths.take(self.cells)
        cells = np.append(other.cells + len(self.fields), up_to(len(self.fields))).take(
            runs(firsts.take(self.cells), counts)
        )
        keys, numbered = self._numbered(pl.Series(other.keys))
        fields, starts = (
            np.append(self.fields, numbered.take(other.fields)),
            np.append(0, counts.cumsum(dtype=np.int32)),
        )
        return Cells(keys, fields, padded([self.texts, other.texts]), cells, ints(starts[self.starts]), self.documents)

    def rows_with(self, values: Ints) -> Flags:
        is_wanted = np.zeros(len(self.fields), np.bool)
        is_wanted[values] = True
        so_far = np.append(0, is_wanted.take(self.cells).cumsum(dtype=np.int32))
        return np.greater(np.diff(so_far[self.starts]), 0).take(self.documents)

    def column(self, key: str) -> pl.Series:
        """The text that each document has under the key, or null."""
        cells = self.cells_of([number for number, other in enumerate(self.keys.to_pylist()) if other == key])
        return self.by_document(pl.Series(self.texts.take(as_indices(self.cells[cells]))), cells)

    def by_document(self, values: pl.Series, cells: Ints) -> pl.Series:
        """Takes a value for each of those cells, of which no two are in one document."""
        documents = len(self.starts) - 1
        return values if len(cells) == documents else spread(values, pl.Series(self.documents_of(cells)), documents)

    def _numbered(self, keys: pl.Series) -> tuple[pa.StringArray, Ints]:
        """All keys with these among them, and the number of each of these."""
        known = pl.Series(self.keys)
        whole = pl.concat([known, keys.filter(~keys.is_in(known.implode())).unique(maintain_order=True)])
        return as_arrow(whole), numbers(pc.index_in(as_arrow(keys), as_arrow(whole)))

    def counts(self) -> Ints:
        """Of each row's cells."""
        return self.starts[1:].take(self.documents) - self.starts.take(self.documents)

    def cells_of(self, fields: Sequence[int]) -> Ints:
        return ints(np.flatnonzero(np.isin(self.fields, fields, kind="sort").take(self.cells)))

    def documents_of(self, cells: Ints) -> Ints:
        return np.repeat(up_to(len(self.starts) - 1), np.diff(self.starts))[cells]

    def usage(self, group_ends: Ints) -> Records:
        """For each group of rows and each field that it uses: the number of values, and the bytes of their texts."""
        most = min(len(group_ends) * len(self.keys), int(self.counts().sum()))
        usage, latest = np.empty(most, USAGE), np.full(len(self.keys), -1, np.int32)
        return usage[: call("columns.count", *self.arrays, group_ends, latest, usage)]


class _Scratch(threading.local):
    """Each thread's room for the worst case. Only what is used takes memory, and the next call finds it in cache."""

    def __init__(self) -> None:
        self._arrays: dict[str, NDArray[Any]] = {}

    def take(self, name: str, length: int, dtype: type[np.generic]) -> NDArray[Any]:
        if len(self._arrays.get(name, ())) <= length:
            self._arrays[name] = np.empty(2 * length + 1, dtype)
        return self._arrays[name][:length]


scratch = _Scratch()


def room_for_values(values: int, size: int) -> tuple[Ints, Ints, Bytes]:
    fields, offsets = (scratch.take(name, values + 1, np.int32) for name in ("fields", "offsets"))
    return fields, offsets, scratch.take("texts", size + PADDING, np.uint8)


def kept_values(count: int, fields: Ints, offsets: Ints, texts: Bytes) -> tuple[Ints, pa.StringArray]:
    """Copies the first values out of `room_for_values`."""
    return kept(fields[:count]), kept_texts(count, offsets, texts)


def kept_texts(count: int, offsets: Ints, texts: Bytes) -> pa.StringArray:
    buffers = pa.py_buffer(kept(offsets[: count + 1])), pa.py_buffer(kept(texts[: offsets[count] + PADDING]))
    return pa.Array.from_buffers(pa.string(), count, [None, *buffers])


def kept(array: NDArray[Any]) -> NDArray[Any]:
    copy = allocate(len(array), array.dtype)
    copy[:] = array
    return copy


def padded(chunks: Sequence[pa.StringArray]) -> pa.StringArray:
    """A copy in one piece, which a kernel may read past the end of."""
    return pa.concat_arrays([*chunks, _PADDING])[:-1]


def buffers_of(texts: pa.StringArray) -> tuple[Ints, Bytes]:
    _, offsets, data = texts.buffers()
    return np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset), np.frombuffer(data, np.uint8)


def allocate(length: int, dtype: DTypeLike) -> NDArray[Any]:
    """Arrow's allocator hands out pages that were used before. New ones cost as much to get as to fill."""
    return np.frombuffer(pa.allocate_buffer(length * np.dtype(dtype).itemsize), dtype)


def as_arrow(texts: pl.Series) -> pa.StringArray:
    return texts.rechunk().to_arrow().cast(pa.string())


def runs(firsts: Ints, lengths: Ints) -> Ints:
    """The numbers of each run, one run behind the other."""
    ends = lengths.cumsum(dtype=np.int32)
    return ints(np.repeat(firsts - (ends - lengths), lengths) + up_to(ends[-1] if len(ends) else 0))


def ints(values: Any) -> Ints:
    return np.ascontiguousarray(values, np.int32)


def up_to(length: int) -> Ints:
    return np.arange(length, dtype=np.int32)


def numbers(array: pa.Int32Array) -> Ints:
    return np.frombuffer(array.buffers()[1], np.int32, len(array), 4 * array.offset)


def as_indices(positions: Ints) -> pa.Int32Array:
    """`pa.array` would import pandas where that is installed, which takes as long as a small build."""
    return pa.Array.from_buffers(pa.int32(), len(positions), [None, pa.py_buffer(ints(positions))])
