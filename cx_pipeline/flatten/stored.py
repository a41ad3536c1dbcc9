"""Turns stored `events` rows back into pieces, so that a rewrite takes them the same way as a build."""

import polars as pl

from cx_pipeline.fields.fixed_columns import FIXED_COLUMNS
from cx_pipeline.fields.kinds import EXACT_IN_DOUBLE, LARGE_LONG, ROW, from_json, json_kinds, overflow_cells, to_json
from cx_pipeline.fields.resolver import Resolver
from cx_pipeline.flatten.cells import Cells, up_to
from cx_pipeline.flatten.pieces import APPLICATION, NUMBER_COLUMNS, POSITION, Piece, as_batch, by_application

_TEXT = pl.col("text")


def stored_piece(stored: pl.DataFrame, resolver: Resolver) -> Piece:
    applications, ends, order = by_application(stored[APPLICATION], up_to(len(stored)))
    fixed = [
        _cells(stored[name], pl.lit(name), _TEXT)
        for name, dtype in FIXED_COLUMNS.items()
        if dtype == pl.String and name in stored
    ]
    cells = Cells.of_frame(pl.concat([*fixed, field_cells(stored, resolver)]), len(stored))
    return Piece(
        applications,
        ends,
        as_batch(stored.select(name for name in (*NUMBER_COLUMNS, POSITION) if name in stored)[order]),
        [cells.for_rows(order)],
    )


def field_cells(stored: pl.DataFrame, resolver: Resolver) -> pl.DataFrame:
    """The original values of the rows' fields, as `Cells.to_frame` has them."""
    rows, fields = resolver.originals(stored), resolver.columns.by_name
    frames = [pl.DataFrame(schema={ROW: pl.UInt32, "key": pl.String, "text": pl.String})]
    for name in filter(fields.__contains__, rows.columns):
        frames.append(_cells(rows[name], _key(fields[name].kind, pl.lit(fields[name].path)), _text(fields[name].kind)))
    spilled = overflow_cells(rows)
    for (kind,), cells in spilled.group_by(json_kinds(spilled["text"]).alias("kind"), maintain_order=True):
        typed = cells.with_columns(from_json(_TEXT, str(kind)))
        frames.append(typed.select(ROW, key=_key(str(kind), pl.col("path")), text=_text(str(kind))))
    return pl.concat(frames)


def _cells(values: pl.Series, key: pl.Expr, text: pl.Expr) -> pl.DataFrame:
    present = values.to_frame("text").with_row_index(ROW).drop_nulls()
    return present.with_columns(key=key, text=text).select(ROW, "key", "text")


def _key(kind: str, path: pl.Expr) -> pl.Expr:
    if kind != "long":
        return f"{kind}:" + path
    is_small = _TEXT.is_between(-EXACT_IN_DOUBLE, EXACT_IN_DOUBLE)
    return pl.when(is_small).then("long:" + path).otherwise(f"{LARGE_LONG}:" + path)


def _text(kind: str) -> pl.Expr:
    if kind in ("string", "long", "boolean"):
        return _TEXT.cast(pl.String)
    return to_json(_TEXT, kind)
