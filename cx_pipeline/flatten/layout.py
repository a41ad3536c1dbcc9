"""Lays a piece out as the table holds it: each value in its field's column, or else in `overflow`."""

from collections.abc import Collection, Iterable

import polars as pl

from cx_pipeline.fields.columns import FieldColumns
from cx_pipeline.fields.conversions import is_exact_in_both, read_as
from cx_pipeline.fields.fixed_columns import FIXED_COLUMNS
from cx_pipeline.fields.kinds import (
    DTYPES,
    EMPTY_LIST,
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


class Layout:
    """Where one file puts the fields that its rows use."""

    def __init__(self, fields: Iterable[Field], columns: FieldColumns, large_longs: Collection[str]) -> None:
        """`large_longs` are the paths with a whole number that a double cannot hold."""
        self._column_of: dict[str, tuple[str, str]] = {}
        self._plain_of: dict[str, tuple[str, str]] = {}
        self.overflowing: set[str] = set()
        """The paths, among those fields, that have values with no column."""
        self.fractions: set[str] = set()
        """The paths whose `long` plain column has met a number that it cannot hold, in the pieces so far."""
        for field in fields:
            names, is_large = columns.of_path(field.path), field.kind == "long" and field.path in large_longs
            if plain := columns.plain(field.path):
                self._plain_of[field.key] = plain.name, plain.field.kind
            fits_plain = field.kind == "long" and not is_large and next(iter(names), None) == "double"
            kind = "double" if fits_plain else storing_kind(field.kind, names)
            if kind in names:
                self._column_of[field.key] = names[kind], kind
            if kind not in names or (is_large and kind != "long"):
                self.overflowing.add(field.path)
        used = dict([*self._plain_of.values(), *self._column_of.values()])
        self.schema = pl.Schema(FIXED_COLUMNS | {name: DTYPES[used[name]] for name, _ in columns if name in used})

    def conform(self, piece: pl.DataFrame) -> pl.DataFrame:
        """The piece under the table's names. Columns that it does not use are left out."""
        fields = {key: piece[key] for key in field_keys(piece)}
        to_overflow: list[pl.DataFrame] = []
        if (cells := rare_cells(piece)) is not None:
            has_column = cells["field"].is_in(list(self._plain_of))
            to_overflow.append(cells.filter(~has_column))
            for key, rows, texts in zip(
                *cells.filter(has_column).sort(ROW).group_by("field").agg(ROW, "text"), strict=True
            ):
                values = spread(from_json(texts, Field.from_key(key).kind), rows, len(piece))
                fields[key] = fields[key].fill_null(values) if key in fields else values
        stored = {name: piece[name] for name in piece.columns if name in FIXED_COLUMNS}

        def store(name: str, values: pl.Series) -> None:
            stored[name] = stored[name].fill_null(values) if name in stored else values

        for key, values in fields.items():
            path, kind = Field.from_key(key)
            left: pl.Series | None = values
            if (plain := self._plain_of.get(key)) and plain[1] != kind:
                copies, left = self._copies(values, path, kind, plain[1])
                if copies is not None:
                    store(plain[0], copies)
            if left is not None and key in self._column_of:
                name, column_kind = self._column_of[key]
                values, left = _cast_to_column(left, kind, column_kind)
                store(name, values)
            if left is not None:
                present = pl.DataFrame({"value": left}).with_row_index(ROW).drop_nulls()
                to_overflow.append(present.select(ROW, field=pl.lit(key), text=to_json(pl.col("value"), kind)))
        if any(len(cells) for cells in to_overflow):
            stored["overflow"] = _overflow(pl.concat(to_overflow), len(piece))
        return pl.DataFrame([values.alias(name) for name, values in stored.items()])

    def _copies(
        self, values: pl.Series, path: str, kind: str, plain_kind: str
    ) -> tuple[pl.Series | None, pl.Series | None]:
        """The values as the plain column reads them, and those whose originals must be kept besides."""
        frame, source = values.to_frame("value"), pl.col("value")
        if (reading := read_as(source, kind, plain_kind)) is None:
            return None, values
        copies = frame.select(reading).to_series()
        if (
            plain_kind == "long"
            and (as_double := read_as(source, kind, "double")) is not None
            and frame.select(as_double.count()).item() > copies.count()
        ):
            self.fractions.add(path)
        if {kind, plain_kind} != {"long", "double"}:
            return copies, values
        inexact = frame.select(pl.when(~is_exact_in_both(source, kind)).then(source)).to_series()
        return copies, inexact if inexact.count() else None


def _cast_to_column(values: pl.Series, kind: str, column_kind: str) -> tuple[pl.Series, pl.Series | None]:
    """The values as their column holds them, and those that it cannot hold."""
    if kind == column_kind:
        return values, None
    source = pl.lit(values)
    if kind == EMPTY_LIST:
        empty = pl.lit("[]") if column_kind == "json" else pl.lit([], dtype=DTYPES[column_kind])
        return pl.select(pl.when(source.is_not_null()).then(empty)).to_series(), None
    exact = is_exact_in_both(source, kind)
    fitting, left = pl.select(fitting=pl.when(exact).then(source).cast(pl.Float64), left=pl.when(~exact).then(source))
    return fitting, left if left.null_count() < len(left) else None


def _overflow(cells: pl.DataFrame, height: int) -> pl.Series:
    entries = cells.select(ROW, key=pl.col("field").str.splitn(":", 2).struct[1], value="text")
    return lists_by_row(entries, height).cast(FIXED_COLUMNS["overflow"])
