"""Stored rows as the events that `find` and `search` print."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from cx_pipeline.fields.rebuild import rebuild_json
from cx_pipeline.hours import team_of
from cx_pipeline.lake.read import Selection, row_groups
from cx_pipeline.lake.table import Snapshot

JSON_COLUMNS = ("data", "labels", "metadata")
"""These columns hold JSON text."""

COLUMNS = (
    "timestamp",
    "severity",
    "applicationname",
    "data",
    "raw_data",
    "labels",
    "metadata",
    "team_id",
    "source_file",
    "source_row",
)
_REBUILT_ROWS = 8192


def nested_events(snapshot: Snapshot, key: str, group: int, places: pl.Series) -> Iterator[pl.DataFrame]:
    """The rows at those places of a row group. The places ascend."""
    file, start = Selection(snapshot, [key]), 0
    for rows in row_groups(file, key, only=group):
        first, end = np.searchsorted(places.to_numpy(), [start, start + len(rows)])
        for events in rows[places[first:end] - start].iter_slices(_REBUILT_ROWS):
            roots = {root: rebuild_json(events, file.resolver, root, with_envelope=True) for root in JSON_COLUMNS}
            rebuilt = events.with_columns(**roots, team_id=pl.lit(team_of(key)))
            yield rebuilt.with_columns(pl.when(pl.col("raw_data").is_null()).then("data")).select(COLUMNS)
        start += len(rows)
