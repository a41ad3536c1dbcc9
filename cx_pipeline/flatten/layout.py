"""Lays a piece out as the table holds it: each value in its field's column, or else in `overflow`."""

from collections.abc import Iterable

import polars as pl

from cx_pipeline.fields.columns import FieldColumns
from cx_pipeline.fields.fixed_columns import FIXED_COLUMNS
from cx_pipeline.fields.kinds import (
    DTYPES,
    EMPTY_LIST,
    EXACT_IN_DOUBLE,
    ROW,
    Field,
    field_keys,
    from_json,
    lists_by_row,
    rare_cells,
    spread,
    to_json,
)
from cx_pipeline.flatten.column_budget import storing_kind
from cx_pipeline.settings.fields import FieldSettings


class Layout:
    """Where one file puts the fields that its rows use."""

    def __init__(self, fields: Iterable[Field], columns: FieldColumns, settings: FieldSettings) -> None:
        self._column_of: dict[str, tuple[str, str]] = {}
        for field in fields:
            names = columns.of_path(field.path)
            kind = storing_kind(field.kind, names)
            if kind in names and not settings.is_mapped(field.path):
                self._column_of[field.key] = names[kind], kind
        used = dict(self._column_of.values())
        self.schema = pl.Schema(FIXED_COLUMNS | {name: DTYPES[used[name]] for name, _ in columns if name in used})

    def conform(self, piece: pl.DataFrame) -> pl.DataFrame:
        """The piece under the table's names. Columns that it does not use are left out."""
        fields = {key: piece[key] for key in field_keys(piece)}
        to_overflow: list[pl.DataFrame] = []
        if (cells := rare_cells(piece)) is not None:
            has_column = cells["field"].is_in(list(self._column_of))
            to_overflow.append(cells.filter(~has_column))
            for key, rows, texts in zip(
                *cells.filter(has_column).sort(ROW).group_by("field").agg(ROW, "text"), strict=True
            ):
                values = spread(from_json(texts, Field.from_key(key).kind), rows, len(piece))
                fields[key] = fields[key].fill_null(values) if key in fields else values
        stored = {name: piece[name] for name in piece.columns if name in FIXED_COLUMNS}
        for key, values in fields.items():
            kind = Field.from_key(key).kind
            left: pl.Series | None = values
            if key in self._column_of:
                name, column_kind = self._column_of[key]
                values, left = _cast_to_column(values, kind, column_kind)
                stored[name] = stored[name].fill_null(values) if name in stored else values
            if left is not None:
                present = pl.DataFrame({"value": left}).with_row_index(ROW).drop_nulls()
                to_overflow.append(present.select(ROW, field=pl.lit(key), text=to_json(pl.col("value"), kind)))
        if any(len(cells) for cells in to_overflow):
            stored["overflow"] = _overflow(pl.concat(to_overflow), len(piece))
        return pl.DataFrame([values.alias(name) for name, values in stored.items()])


def _cast_to_column(values: pl.Series, kind: str, column_kind: str) -> tuple[pl.Series, pl.Series | None]:
    """The values as their column holds them, and those that it cannot hold."""
    if kind == column_kind:
        return values, None
    source = pl.lit(values)
    if kind == EMPTY_LIST:
        empty = pl.lit("[]") if column_kind == "json" else pl.lit([], dtype=DTYPES[column_kind])
        return pl.select(pl.when(source.is_not_null()).then(empty)).to_series(), None
    exact = source.is_between(-EXACT_IN_DOUBLE, EXACT_IN_DOUBLE)
    fitting, left = pl.select(fitting=pl.when(exact).then(source).cast(pl.Float64), left=pl.when(~exact).then(source))
    return fitting, left if left.null_count() < len(left) else None


def _overflow(cells: pl.DataFrame, height: int) -> pl.Series:
    entries = cells.select(ROW, key=pl.col("field").str.splitn(":", 2).struct[1], value="text")
    return lists_by_row(entries, height).cast(FIXED_COLUMNS["overflow"])
