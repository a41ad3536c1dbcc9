"""Turns events into the rows of a child table, one for each element of an array."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from cx_pipeline.fields.kinds import Field
from cx_pipeline.fields.paths import is_within
from cx_pipeline.flatten.cells import Cells, as_indices, buffers_of, ints, padded, runs, up_to
from cx_pipeline.flatten.decoder import decode, elements
from cx_pipeline.flatten.kernels.interface import Ints
from cx_pipeline.flatten.pieces import POSITION, Piece, as_batch, with_raw_data
from cx_pipeline.settings.child_tables import Level


def elements_of(events: Piece, levels: Sequence[Level], edited: Callable[[Cells], Cells]) -> Piece | None:
    """None if there are none. `edited` applies the rules to decoded elements."""
    [cells] = events.cells
    kept = [cells.only(lambda key: ":" not in key and key != "raw_data")]
    event_of_row = up_to(len(events))
    for level in levels:
        if level.keep:
            kept.append(_kept(cells, level.keep))
        arrays, rows = _arrays(cells, level.array)
        texts, counts = elements(arrays)
        if not len(texts):
            return None
        parents = np.repeat(rows, counts)
        kept, event_of_row = [one.for_rows(parents) for one in kept], event_of_row[parents]
        cells = edited(with_raw_data(decode([texts], "data")))
    per_event = np.bincount(event_of_row, minlength=len(events))
    numbers = pl.DataFrame(events.numbers)[event_of_row].with_columns(
        pl.Series("payload_bytes", np.diff(buffers_of(texts)[0]), pl.Int64),
        pl.Series(POSITION, runs(np.zeros(len(events), np.int32), ints(per_event)), pl.Int64),
    )
    ends = per_event.cumsum()[events.ends - 1]
    has_rows = np.diff(ends, prepend=0) > 0
    # Copies, or they would keep the events' arrays in memory.
    all_cells = [*(one.copy() for one in kept), _unquoted(cells)]
    return Piece(events.applications.filter(pl.Series(has_rows)), ints(ends[has_rows]), as_batch(numbers), all_cells)


def _arrays(cells: Cells, path: str) -> tuple[pa.StringArray, Ints]:
    """The arrays at the path, and the row of each. At the root, an array is no object, and so is in `raw_data`."""

    def is_array(key: str) -> bool:
        return (
            key == "raw_data"
            if path == "data"
            else ":" in key and Field.from_key(key).path == path and key.startswith(("json", "list"))
        )

    arrays = cells.only(is_array)
    rows = ints(np.flatnonzero(arrays.counts()))
    values = arrays.cells[arrays.starts[arrays.documents[rows]]]
    if len(values) and (np.diff(values) == 1).all():  # as is usual, and then nothing is copied
        return arrays.texts.slice(values[0], len(values)), rows
    return padded([arrays.texts.take(as_indices(values))]), rows


def _kept(cells: Cells, paths: Sequence[str]) -> Cells:
    """The element is the row's `data`, so what was `data` around it goes below `labels`."""
    wanted = cells.only(lambda key: ":" in key and any(is_within(Field.from_key(key).path, path) for path in paths))
    return wanted.renamed(
        lambda key: key.replace(":data", ":labels", 1) if key.partition(":")[2].startswith("data") else key
    )


def _unquoted(cells: Cells) -> Cells:
    """An element that is a string is in `raw_data` as that string."""
    if "raw_data" not in (keys := cells.keys.to_pylist()):
        return cells
    values = ints(np.flatnonzero(cells.fields == keys.index("raw_data")))
    texts = pl.Series(cells.texts.take(as_indices(values))).to_frame("text")
    strings = pl.when(pl.first().str.starts_with('"')).then(pl.first()).str.json_decode(pl.String).fill_null(pl.first())
    return cells.with_values(values, pl.repeat("raw_data", len(values), eager=True), texts.select(strings).to_series())
