"""Turns stored `events` rows back into pieces, so that a rewrite takes them the same way as a build."""

import polars as pl

from cx_pipeline.fields.fixed_columns import FIXED_COLUMNS
from cx_pipeline.fields.kinds import RARE, ROW, json_kinds, lists_by_row, overflow_cells
from cx_pipeline.fields.resolver import Resolver


def stored_piece(stored: pl.DataFrame, resolver: Resolver) -> pl.DataFrame:
    """The rows' original values under their fields' keys, with those of `overflow` as rare cells."""
    rows, fields = resolver.originals(stored), resolver.columns.by_name
    columns = [rows[name] for name in rows.columns if name in FIXED_COLUMNS and name != "overflow"]
    columns += [rows[name].alias(fields[name].key) for name in rows.columns if name in fields]
    if len(cells := overflow_cells(rows)):
        keyed = cells.select(ROW, field=pl.concat_str(json_kinds(cells["text"]), "path", separator=":"), text="text")
        columns.append(lists_by_row(keyed, len(rows)).alias(RARE))
    return pl.DataFrame(columns)
