"""Gathers some rows of many pieces into columns."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from cx_pipeline.flatten.cells import Cells, allocate, ints
from cx_pipeline.flatten.kernels.interface import IGNORED, NO_COLUMN, Ints
from cx_pipeline.flatten.kernels.machine_code import call
from cx_pipeline.flatten.pieces import Piece


class Part(NamedTuple):
    """Some rows of a piece."""

    numbers: pa.RecordBatch
    cells: list[Cells]
    targets: Ints
    """Where each of them goes in the row group."""

    @classmethod
    def of(cls, piece: Piece, rows: slice, targets: Ints) -> "Part":
        return cls(piece.numbers[rows], [cells.for_rows(rows) for cells in piece.cells], targets)

    def copy(self) -> "Part":
        numbers = pa.concat_batches([self.numbers])
        return Part(numbers, [cells.copy() for cells in self.cells], self.targets)


class Gatherer:
    def __init__(self, column_of: Mapping[str, str]) -> None:
        """For each key that has a column, that column's name. Two keys may share one if no row has both."""
        self._names = list(dict.fromkeys(column_of.values()))
        positions = {name: position for position, name in enumerate(self._names)}
        # The time was read when it was decoded, and is among a piece's numbers.
        self._positions = {key: positions[name] for key, name in column_of.items()} | {"timestamp": IGNORED}
        self._columns: dict[bytes, Ints] = {}

    def gather(self, parts: Sequence[Part]) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
        """The pieces' numbers and each column's texts; and the cells that have no column, as `Cells.to_frame` does."""
        rows = sum(len(part.targets) for part in parts)
        height = (rows // 64 + 1) * 64 + 8  # columns that lie a power of two apart would share cache lines
        views = allocate(len(self._names) * height * 2, np.uint64).reshape(-1, height, 2)
        views.fill(0)
        validity = np.zeros((len(self._names), height // 8), np.uint8)
        buffers: list[pa.Buffer] = []
        left_over = []
        for part in parts:
            for cells in part.cells:
                columns = self._columns_of(cells.keys)
                left = np.empty((cells.counts().sum() if NO_COLUMN in columns else 0, 2), np.int32)
                source = *cells.arrays, part.targets, len(buffers)
                if length := call("columns.scatter", *source, columns, height, views, validity, left):
                    left_over.append(cells.frame_of(*left[: length // 2].T))
                buffers.append(cells.texts.buffers()[2])
        texts = [
            pa.Array.from_buffers(pa.string_view(), rows, [pa.py_buffer(valid), pa.py_buffer(its_views), *buffers])
            for valid, its_views in zip(validity, views, strict=True)
        ]
        in_order = np.empty(rows, np.uint32)
        in_order[np.concatenate([part.targets for part in parts])] = np.arange(rows)
        fixed = pl.DataFrame(pa.concat_batches([part.numbers for part in parts]))
        return fixed[in_order].hstack(pl.DataFrame(pa.Table.from_arrays(texts, self._names))), left_over

    def _columns_of(self, keys: pa.StringArray) -> Ints:
        """Each row group meets the same pieces again."""
        if (columns := self._columns.get(known := hashlib.sha256(b"".join(keys.buffers()[1:])).digest())) is None:
            columns = self._columns[known] = ints([self._positions.get(key, NO_COLUMN) for key in keys.to_pylist()])
        return columns
