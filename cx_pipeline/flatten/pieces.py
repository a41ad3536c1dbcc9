"""A piece is a batch of decoded events, ordered by application."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pyarrow as pa

from cx_pipeline.fields.kinds import Field
from cx_pipeline.flatten.cells import Cells, as_arrow, buffers_of, ints, numbers, padded, up_to
from cx_pipeline.flatten.decoder import decode
from cx_pipeline.flatten.envelope import Envelope
from cx_pipeline.flatten.kernels.interface import Ints

APPLICATION = "applicationname"
NUMBER_COLUMNS = ("timestamp", "source_row", "payload_bytes")

_UNPARSED_PAYLOAD = Field("data", "string").key


@dataclass(frozen=True)
class Piece:
    applications: pl.Series
    """Sorted, each once."""
    ends: Ints
    """Where each application's rows end."""
    numbers: pa.Table
    """The fixed columns that are not text."""
    cells: list[Cells]
    """All other values, in sets that each have every row."""

    def __len__(self) -> int:
        return len(self.numbers)

    def usage(self) -> pl.DataFrame:
        """A row for each `applicationname` and `key` that it uses, with `values`, their `bytes` and the `first_row`."""
        usages = [cells.usage(self.ends) for cells in self.cells]
        keys = pl.Series(pa.concat_arrays([cells.keys for cells in self.cells]))
        first_key = 0
        for cells, usage in zip(self.cells, usages, strict=True):
            usage["field"] += first_key
            first_key += len(cells.keys)
        whole = np.concatenate(usages)
        columns = {
            APPLICATION: self.applications.gather(ints(whole["group"])),
            "key": keys.gather(ints(whole["field"])),
        }
        return pl.DataFrame(columns | {name: whole[name].astype(np.int64) for name in ("values", "bytes", "first_row")})

    def application_of_rows(self) -> pl.Series:
        return self.applications.gather(np.repeat(up_to(len(self.ends)), np.diff(self.ends, prepend=0)))


def decode_batch(rows: pa.Table) -> Piece:
    """The batch has the texts `metadata`, `labels` and `data`, `source_file` as a dictionary, and `source_row`."""
    distinct = rows["labels"].dictionary_encode("encode").combine_chunks()
    labels, label_of_row = Envelope(decode([distinct.dictionary], "labels"), "labels"), numbers(distinct.indices)
    applications, ends, order = by_application(labels.column(APPLICATION), label_of_row)
    metadata = Envelope(decode(rows["metadata"].chunks, "metadata", order), "metadata")
    data = decode(rows["data"].chunks, "data", order)
    sizes = np.concatenate([np.diff(buffers_of(chunk)[0]) for chunk in rows["data"].chunks])
    fixed = [metadata.timestamps, pl.Series(rows["source_row"]).gather(order), pl.Series(sizes[order], dtype=pl.Int64)]
    cells = [
        _source_files(rows["source_file"].combine_chunks()).for_rows(order),
        metadata.cells,
        labels.cells.for_rows(label_of_row[order]),
        replace(data, keys=as_arrow(pl.Series(data.keys).replace(_UNPARSED_PAYLOAD, "raw_data"))),
    ]
    return Piece(applications, ends, pl.DataFrame(dict(zip(NUMBER_COLUMNS, fixed, strict=True))).to_arrow(), cells)


def by_application(names: pl.Series, name_of_row: Ints) -> tuple[pl.Series, Ints, Ints]:
    """A piece's `applications` and `ends`, and the order of rows that goes with them."""
    applications = names.unique().sort().alias(APPLICATION)
    ranks = applications.search_sorted(names).to_numpy().astype(np.min_scalar_type(len(applications)))[name_of_row]
    return applications, ints(np.bincount(ranks).cumsum()), ints(np.argsort(ranks, kind="stable"))


def _source_files(files: pa.DictionaryArray) -> Cells:
    count, key = len(files.dictionary), as_arrow(pl.Series(["source_file"]))
    return Cells(key, np.zeros(count, np.int32), padded([files.dictionary]), up_to(count + 1), numbers(files.indices))
