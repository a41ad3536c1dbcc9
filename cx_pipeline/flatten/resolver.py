"""Finds a field by its path, wherever it is stored: in a column, a sibling of another kind, or `overflow`."""

from collections.abc import Collection

import polars as pl

from cx_pipeline.flatten.columns import FieldColumns
from cx_pipeline.flatten.fields import DTYPES, Field, to_json


class Resolver:
    """Its expressions apply to frames that went through `view`."""

    def __init__(self, columns: FieldColumns) -> None:
        self.columns = columns
        self._merged: dict[str, tuple[str, str]] = {}
        """For each path with both kinds of number, the view's names for all of them and for the exact integers."""
        for path in columns.paths:
            names = columns.of_path(path)
            if "long" in names and "double" in names:
                long_is_plain = next(iter(names)) == "long"
                self._merged[path] = (
                    (names["long"], columns.name_for(Field(path, "long")))
                    if long_is_plain
                    else (names["double"], names["long"])
                )

    def view(self, stored: pl.LazyFrame) -> pl.LazyFrame:
        """Shows a path's two number columns as one double over both, and the exact integers as `…__long`."""
        present = stored.collect_schema() if self._merged else pl.Schema()
        changes: dict[str, pl.Expr] = {}
        hidden = []
        for path, (all_numbers, integers) in self._merged.items():
            names = self.columns.of_path(path)
            if names["long"] in present or names["double"] in present:
                long, double = (
                    pl.col(names[kind]) if names[kind] in present else pl.lit(None, DTYPES[kind])
                    for kind in ("long", "double")
                )
                changes |= {all_numbers: pl.coalesce(double, long.cast(pl.Float64)), integers: long}
                hidden += [names["double"]] if names["double"] != all_numbers else []
        return stored.with_columns(**changes).drop(hidden, strict=False) if changes else stored

    def names(self, path: str) -> dict[str, str]:
        """Kind to column name in the view."""
        names = dict(self.columns.of_path(path))
        if path in self._merged:
            names["double"], names["long"] = self._merged[path]
        return names

    def stored_values(self, path: str, present: Collection[str] | None = None) -> dict[str, pl.Expr]:
        """For each kind that has a column, the values of that kind and no other. `present` limits the columns."""
        names = self.names(path)
        values = {kind: pl.col(name) for kind, name in names.items() if present is None or name in present}
        if path in self._merged and "double" in values and "long" in values:
            values["double"] = pl.when(values["long"].is_null()).then(values["double"])
        return values

    def json(self, path: str) -> pl.Expr:
        """The value as JSON text; null where the event has none."""
        in_columns = [to_json(values, kind) for kind, values in self.stored_values(path).items()]
        return pl.coalesce(*in_columns, _in_overflow(path))

    def text(self, path: str) -> pl.Expr:
        """A string as it is, and any other value as JSON text."""
        spilled = _in_overflow(path)
        unquoted = pl.when(spilled.str.starts_with('"')).then(spilled).str.json_decode(pl.String)
        stored = self.stored_values(path).items()
        return pl.coalesce(
            *(values if kind == "string" else to_json(values, kind) for kind, values in stored), unquoted, spilled
        )

    def number(self, path: str) -> pl.Expr:
        """The value as a double where it is a JSON number. Text that looks like one is not."""
        stored = self.stored_values(path)
        sources = [*(stored[kind] for kind in ("long", "double", "json") if kind in stored), _in_overflow(path)]
        return pl.coalesce(source.cast(pl.Float64, strict=False) for source in sources)


def _in_overflow(path: str) -> pl.Expr:
    return pl.col("overflow").map.get(pl.lit(path))
