"""Packs one team's rows into narrow files, and each file's into row groups. An application's rows stay together."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cx_pipeline.fields.columns import FieldColumns
from cx_pipeline.fields.kinds import Field
from cx_pipeline.flatten.cells import ints
from cx_pipeline.flatten.kernels.interface import Ints
from cx_pipeline.flatten.pieces import APPLICATION, Usage

WASTED_CELLS = 1_000_000
"""Writing so many nulls costs about as much as one more file does, to write and then to read."""

_SMALL_HOUR = 5  # times as many are worth it to keep an hour in one file
_ROW_GROUP_ROWS = 32_768
_ROW_GROUP_CELLS = 3_000_000
_ROW_GROUP_BYTES = 32 << 20
_COLUMN_BYTES = 4 << 20  # Polars holds a dozen row groups of each column that it reads or writes
_CELL_BYTES = 16
_MOST_LOOSE_USAGE = 600_000


@dataclass(frozen=True)
class PackedFile:
    rows: range
    """Among all the team's rows, in the order of applications."""
    weights: list[tuple[int, int]]
    """The rows and the bytes that it has of each piece."""
    usage: pl.DataFrame

    def group_rows(self, columns: int) -> int:
        return min(rows_per_group(self.weights), _ROW_GROUP_CELLS // columns)


class Packing:
    """Takes note of pieces, and then says where their rows go."""

    def __init__(self) -> None:
        self._applications: dict[str | None, int] = {}
        self._keys: dict[str, int] = {}
        self._runs: list[pl.DataFrame] = []
        self._usage: list[pl.DataFrame] = []
        self._places: list[Ints] = []

    def add(self, ends: Ints, usage: Usage, is_wanted: Sequence[bool]) -> None:
        """Takes a piece's ends and usage, and which of its keys may have a column."""
        applications = ints(
            [self._applications.setdefault(name, len(self._applications)) for name in usage.applications]
        )
        pairs = zip(usage.keys, is_wanted, strict=True)
        keys = ints([self._keys.setdefault(key, len(self._keys)) if wanted else -1 for key, wanted in pairs])
        self._runs.append(
            pl.DataFrame({"id": applications, "rows": np.diff(ends, prepend=0), "weight": _weights(usage)})
        )
        records = usage.records
        counts = {name: records[name].astype(np.int64) for name in ("values", "bytes")}
        named = pl.DataFrame({"id": applications[records["group"]], "key": keys[records["field"]], **counts})
        self._usage.append(named.filter(named["key"] >= 0))
        if sum(map(len, self._usage[1:])) > len(self._usage[0]) + _MOST_LOOSE_USAGE:
            self._usage = [self._total_usage()]

    def files(self, columns: FieldColumns, most_files: int) -> list[PackedFile]:
        names, keys = (pl.Series(list(known), dtype=pl.String) for known in (self._applications, self._keys))
        rank_of = names.arg_sort().arg_sort()
        runs = pl.concat(runs.with_columns(piece=number) for number, runs in enumerate(self._runs))
        runs, usage = runs.with_columns(rank=rank_of[runs["id"]]), self._total_usage()
        usage = usage.with_columns(
            names[usage["id"]].alias(APPLICATION), rank=rank_of[usage["id"]], key=keys[usage["key"]]
        )
        self._places = _places(runs)
        rows = runs.group_by("rank").agg(pl.sum("rows")).sort("rank")["rows"].to_list()
        files, start = [], 0
        for ranks in pack(rows, _column_bits(usage, len(names), columns), most_files):
            is_inside = pl.col("rank").is_between(ranks.start, ranks.stop, closed="left")
            weights = runs.filter(is_inside).group_by("piece").agg(pl.sum("rows", "weight")).drop("piece").rows()
            its_rows = range(start, start := start + sum(rows[ranks.start : ranks.stop]))
            files.append(PackedFile(its_rows, weights, usage.filter(is_inside).drop("rank", "id")))
        return files

    def parts(self, rows: range) -> Iterator[tuple[int, slice, Ints]]:
        """For each piece that has some of those rows: its number, which rows, and their places among `rows`."""
        for number, places in enumerate(self._places):
            start, end = places.searchsorted(ints([rows.start, rows.stop])).tolist()
            if start < end:
                yield number, slice(start, end), places[start:end] - rows.start

    def _total_usage(self) -> pl.DataFrame:
        return pl.concat(self._usage).lazy().group_by("id", "key").sum().collect(engine="streaming")


def _weights(usage: Usage) -> NDArray[np.int64]:
    """The bytes that each application adds to a row group, or more if one column has most of them."""
    groups, sizes = usage.records["group"], usage.records["bytes"]
    widest = np.zeros(len(usage.applications), np.int64)
    np.maximum.at(widest, groups, sizes)
    total = np.bincount(groups, sizes + _CELL_BYTES * usage.records["values"], len(widest)).astype(np.int64)
    return np.maximum(total, widest * (_ROW_GROUP_BYTES // _COLUMN_BYTES))


def pack(rows: Sequence[int], columns: Sequence[int], most_files: int) -> list[range]:
    """Takes each application's rows and a bit for each column that it uses, in the order of their names.

    A file gets neighbours in that order, so that its least and greatest name tell readers exactly what it holds.
    """
    if len(files := _fill(rows, columns, _SMALL_HOUR * WASTED_CELLS)) == 1:
        return files
    allowed = WASTED_CELLS
    while len(files := _fill(rows, columns, allowed)) > most_files:
        allowed += allowed // 2 + 1
    return files


def _fill(rows: Sequence[int], columns: Sequence[int], allowed: int) -> list[range]:
    firsts, file_rows, file_columns, used_cells = [0], 0, 0, 0
    for application, (its_rows, its_columns) in enumerate(zip(rows, columns, strict=True)):
        its_cells = its_rows * its_columns.bit_count()
        if (file_rows + its_rows) * (file_columns | its_columns).bit_count() - used_cells - its_cells > allowed:
            firsts.append(application)
            file_rows, file_columns, used_cells = 0, 0, 0
        file_rows, file_columns, used_cells = file_rows + its_rows, file_columns | its_columns, used_cells + its_cells
    return list(map(range, firsts, [*firsts[1:], len(rows)]))


def rows_per_group(pieces: Iterable[tuple[int, int]]) -> int:
    """For a file of pieces with those rows and weights. Large events may lie together, so the average is not enough."""
    largest_first = sorted(pieces, key=lambda piece: -piece[1] / piece[0])
    most, rows, size = _ROW_GROUP_ROWS, 0, 0
    for its_rows, its_size in largest_first:
        rows, size = rows + its_rows, size + its_size
        if size >= 2 * _ROW_GROUP_BYTES:
            most = min(most, 2 * _ROW_GROUP_BYTES * rows // size)
    return max(1, min(most, _ROW_GROUP_BYTES * rows // max(1, size)))


def _column_bits(usage: pl.DataFrame, applications: int, columns: FieldColumns) -> list[int]:
    plain = {key: columns.plain(Field.from_key(key).path) for key in usage["key"].unique()}
    bit_of, bits = {key: 1 << column.id if column else 0 for key, column in plain.items()}, [0] * applications
    for rank, key in usage[["rank", "key"]].iter_rows():
        bits[rank] |= bit_of[key]
    return bits


def _places(runs: pl.DataFrame) -> list[Ints]:
    """For each piece, its rows' places when all are in the order of applications. They ascend."""
    rows, order = runs["rows"].to_numpy(), np.argsort(runs["rank"].to_numpy(), kind="stable")
    ends, sorted_ends = rows.cumsum(), np.empty_like(rows)
    sorted_ends[order] = rows[order].cumsum()
    places = np.repeat(ints(sorted_ends - ends), rows) + np.arange(ends[-1], dtype=np.int32)
    return np.split(places, ends[np.flatnonzero(np.diff(runs["piece"].to_numpy()))])
