"""Gathers some rows of many pieces into columns."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from cx_pipeline.flatten.cells import as_arrow, buffers_of, ints
from cx_pipeline.flatten.kernels.interface import IGNORED, NO_COLUMN, Ints
from cx_pipeline.flatten.kernels.machine_code import call
from cx_pipeline.flatten.pieces import Piece


class Part(NamedTuple):
    piece: Piece
    rows: slice
    targets: Ints
    """Where each of those rows goes in the row group."""


class Gatherer:
    def __init__(self, column_of: Mapping[str, str]) -> None:
        """For each key that has a column, that column's name. Two keys may share one if no row has both."""
        self._names = list(dict.fromkeys(column_of.values()))
        positions = {name: position for position, name in enumerate(self._names)}
        # The time was read when it was decoded, and is among a piece's numbers.
        self._keys = as_arrow(pl.Series([*column_of, "timestamp"]))
        self._columns = ints([*map(positions.get, column_of.values()), IGNORED, NO_COLUMN])

    def gather(self, parts: Sequence[Part]) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
        """The pieces' numbers and each column's texts; and the cells that have no column, as `Cells.to_frame` does."""
        rows = sum(len(part.targets) for part in parts)
        height = (rows // 64 + 1) * 64 + 8  # columns that lie a power of two apart would share cache lines
        views = np.zeros((len(self._names), height, 2), np.uint64)
        validity = np.zeros((len(self._names), height // 8), np.uint8)
        buffers: list[pa.Buffer] = []
        left_over = []
        for part in parts:
            for cells in (cells.for_rows(part.rows) for cells in part.piece.cells):
                offsets, values = buffers_of(cells.texts)
                columns, left = self._columns_of(cells.keys), np.empty((cells.counts().sum(), 2), np.int32)
                source = cells.documents, part.targets, cells.starts, cells.fields, offsets, values, len(buffers)
                if length := call("columns.scatter", *source, columns, height, views, validity, left):
                    left_over.append(cells.frame_of(*left[: length // 2].T))
                buffers.append(cells.texts.buffers()[2])
        texts = [
            pa.Array.from_buffers(pa.string_view(), rows, [pa.py_buffer(valid), pa.py_buffer(its_views), *buffers])
            for valid, its_views in zip(validity, views, strict=True)
        ]
        in_order = np.empty(rows, np.uint32)
        in_order[np.concatenate([part.targets for part in parts])] = np.arange(rows)
        fixed = pl.DataFrame(pa.concat_tables(part.piece.numbers[part.rows] for part in parts).combine_chunks())
        return fixed[in_order].hstack(pl.DataFrame(pa.Table.from_arrays(texts, self._names))), left_over

    def _columns_of(self, keys: pa.StringArray) -> Ints:
        found = pc.index_in(keys, self._keys)
        return self._columns[pl.Series(found).fill_null(-1).to_numpy()]
