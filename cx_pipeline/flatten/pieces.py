"""A piece is a batch of decoded events, ordered by application."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from cx_pipeline.fields.fixed_columns import ENVELOPE_PATHS
from cx_pipeline.fields.kinds import Field
from cx_pipeline.flatten.cells import Cells, as_arrow, as_indices, buffers_of, ints, numbers, padded, up_to
from cx_pipeline.flatten.decoder import decode
from cx_pipeline.flatten.envelope import Envelope
from cx_pipeline.flatten.kernels.interface import USAGE, Ints, Records

APPLICATION = "applicationname"
NUMBER_COLUMNS = ("timestamp", "source_row", "payload_bytes")
POSITION = "position"
"""A child table has this one besides."""

_UNPARSED_PAYLOAD = Field("data", "string").key


class Usage(NamedTuple):
    """A record for each application and key that a piece uses. It has them by their positions in these lists."""

    applications: list[str | None]
    keys: list[str]
    records: Records


@dataclass(frozen=True)
class Piece:
    applications: pl.Series
    """Sorted, each once."""
    ends: Ints
    """Where each application's rows end."""
    numbers: pa.RecordBatch
    """The fixed columns that are not text."""
    cells: list[Cells]
    """All other values, in sets that each have every row."""

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def size(self) -> int:
        """In memory."""
        arrays = (vars(cells).values() for cells in self.cells)
        return sum(array.nbytes for array in chain([self.numbers], *arrays))

    def usage(self) -> Usage:
        keys, records = list[str](), []
        for cells in self.cells:
            records.append(cells.usage(self.ends))
            records[-1]["field"] += len(keys)
            keys += cells.keys.to_pylist()
        return Usage(self.applications.to_list(), keys, np.concatenate(records, dtype=USAGE))

    def column(self, name: str) -> pl.Series:
        """One of the fixed columns that are text."""
        found = [cells.column(name)[cells.documents] for cells in self.cells if name in cells.keys.to_pylist()]
        return (found[0] if found else pl.Series(dtype=pl.String).clear(len(self))).alias(name)

    def revised(self, cells: list[Cells], rows: Ints) -> "Piece":
        """Those of its rows, with other cells, which may name other applications."""
        applications, ends, order = by_application(
            replace(self, cells=cells).column(APPLICATION)[rows], up_to(len(rows))
        )
        return Piece(
            applications, ends, self.numbers.take(as_indices(rows[order])), [one.for_rows(rows[order]) for one in cells]
        )

    def application_of_rows(self) -> pl.Series:
        return self.applications.gather(np.repeat(up_to(len(self.ends)), np.diff(self.ends, prepend=0)))


def decode_batch(rows: pa.Table) -> Piece:
    """The batch has the texts `metadata`, `labels` and `data`, `source_file` as a dictionary, and `source_row`."""
    distinct = rows["labels"].dictionary_encode("encode").combine_chunks()
    labels, label_of_row = Envelope(decode([distinct.dictionary], "labels"), "labels"), numbers(distinct.indices)
    applications, ends, order = by_application(labels.cells.column(APPLICATION), label_of_row)
    metadata = Envelope(decode(rows["metadata"].chunks, "metadata", order), "metadata")
    data = decode(rows["data"].chunks, "data", order)
    sizes = np.concatenate([np.diff(buffers_of(chunk)[0]) for chunk in rows["data"].chunks])
    fixed = [metadata.timestamps, pl.Series(rows["source_row"]).gather(order), pl.Series(sizes[order], dtype=pl.Int64)]
    cells = [
        _source_files(rows["source_file"].combine_chunks()).for_rows(order),
        metadata.cells,
        labels.cells.for_rows(label_of_row[order]),
        with_raw_data(data),
    ]
    return Piece(applications, ends, as_batch(pl.DataFrame(dict(zip(NUMBER_COLUMNS, fixed, strict=True)))), cells)


def by_application(names: pl.Series, name_of_row: Ints) -> tuple[pl.Series, Ints, Ints]:
    """A piece's `applications` and `ends`, and the order of rows that goes with them."""
    distinct = as_arrow(names).dictionary_encode("encode")
    applications = pl.Series(APPLICATION, distinct.dictionary)
    rank_of = applications.arg_sort().arg_sort().to_numpy().astype(np.min_scalar_type(len(applications)))
    ranks = rank_of[numbers(distinct.indices)][name_of_row]
    return applications.sort(), ints(np.bincount(ranks).cumsum()), ints(np.argsort(ranks, kind="stable"))


def with_raw_data(payloads: Cells) -> Cells:
    return replace(payloads, keys=as_arrow(pl.Series(payloads.keys).replace(_UNPARSED_PAYLOAD, "raw_data")))


def path_of_key(key: str) -> str:
    """Also of a fixed column. Those that no path leads to count as the payload itself."""
    return Field.from_key(key).path if ":" in key else ENVELOPE_PATHS.get(key, "data")


def as_batch(frame: pl.DataFrame) -> pa.RecordBatch:
    return frame.rechunk().to_arrow().to_batches()[0]


def _source_files(files: pa.DictionaryArray) -> Cells:
    count, key = len(files.dictionary), as_arrow(pl.Series(["source_file"]))
    return Cells(
        key,
        np.zeros(count, np.int32),
        padded([files.dictionary]),
        up_to(count),
        up_to(count + 1),
        numbers(files.indices),
    )
