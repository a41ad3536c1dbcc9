"""Finds a field by its path, wherever it is stored: in a column, a sibling of another kind, or `overflow`."""

from collections.abc import Collection
from typing import NamedTuple

import polars as pl

from cx_pipeline.fields.columns import FieldColumns
from cx_pipeline.fields.fixed_columns import ENVELOPE_PATHS
from cx_pipeline.fields.kinds import DTYPES, EXACT_IN_DOUBLE, Field, to_json
from cx_pipeline.fields.paths import ROOTS

_ENVELOPE_COLUMNS = {path: name for name, path in ENVELOPE_PATHS.items()}
_FIELD_COLUMN_STARTS = tuple(f"{root}__" for root in ROOTS)


class MergedNumbers(NamedTuple):
    """A path that has both kinds of number: its two columns as stored, and its two in the view."""

    long: str
    double: str
    all_numbers: str
    integers: str


class Resolver:
    """Its expressions apply to frames that went through `view`."""

    def __init__(self, columns: FieldColumns) -> None:
        self.columns = columns
        self.incomplete: Collection[str] = columns.paths
        """The paths whose plain column lacks values that a sibling or `overflow` holds, until a rewrite mends it."""
        self.merged: dict[str, MergedNumbers] = {}
        for path in columns.paths:
            names = columns.of_path(path)
            if "long" in names and "double" in names:
                long, double = names["long"], names["double"]
                long_is_plain = next(iter(names)) == "long"
                shown = (long, columns.name_for(Field(path, "long"))) if long_is_plain else (double, long)
                self.merged[path] = MergedNumbers(long, double, *shown)

    def plain_kind(self, path: str) -> str | None:
        """What readers see in the path's plain column. A `long` that is waiting to be widened is a `double`."""
        kind = next(iter(self.columns.of_path(path)), None)
        return "double" if kind == "long" and path in self.merged else kind

    def view(self, stored: pl.LazyFrame) -> pl.LazyFrame:
        """Shows a path's two number columns as one double over both, and the exact integers as `…__long`."""
        present = stored.collect_schema() if self.merged else pl.Schema()
        changes: dict[str, pl.Expr] = {}
        hidden = []
        for names in self.merged.values():
            if names.long in present or names.double in present:
                long, double = (
                    pl.col(name) if name in present else pl.lit(None, DTYPES[kind])
                    for kind, name in (("long", names.long), ("double", names.double))
                )
                changes |= {names.all_numbers: pl.coalesce(double, long.cast(pl.Float64)), names.integers: long}
                hidden += [names.double] if names.double != names.all_numbers else []
        return stored.with_columns(**changes).drop(hidden, strict=False) if changes else stored

    def names(self, path: str) -> dict[str, str]:
        """Kind to column name in the view."""
        names = dict(self.columns.of_path(path))
        if merged := self.merged.get(path):
            names["double"], names["long"] = merged.all_numbers, merged.integers
        return names

    def path_of(self, column: str) -> str | None:
        """The path behind a field column, under its name in the view or as stored."""
        if field := self.columns.by_name.get(column):
            return field.path
        return next((path for path, names in self.merged.items() if names.integers == column), None)

    def stored_values(self, path: str, present: Collection[str] | None = None) -> dict[str, pl.Expr]:
        """For each kind that has a column, the values of that kind and no other. `present` limits the columns."""
        names = self.names(path)
        values = {kind: pl.col(name) for kind, name in names.items() if present is None or name in present}
        if path in self.merged and "double" in values and "long" in values:
            values["double"] = pl.when(values["long"].is_null()).then(values["double"])
        return values

    def json(self, path: str) -> pl.Expr:
        """The value as JSON text; null where the event has none."""
        in_columns = [to_json(values, kind) for kind, values in self.stored_values(path).items()]
        in_envelope = [to_json(values, "string") for values in _in_envelope(path)]
        return pl.coalesce(*in_columns, _in_overflow(path), *in_envelope)

    def text(self, path: str) -> pl.Expr:
        """A string as it is, and any other value as JSON text."""
        spilled = _in_overflow(path)
        unquoted = pl.when(spilled.str.starts_with('"')).then(spilled).str.json_decode(pl.String)
        in_columns = [_as_text(values, kind) for kind, values in self.stored_values(path).items()]
        return pl.coalesce(*in_columns, unquoted, spilled, *_in_envelope(path))

    def number(self, path: str) -> pl.Expr:
        """The value as a double where it is a JSON number. Text that looks like one is not."""
        stored = self.stored_values(path)
        sources = [*(stored[kind] for kind in ("long", "double", "json") if kind in stored), _in_overflow(path)]
        return pl.coalesce(source.cast(pl.Float64, strict=False) for source in sources)

    def boolean(self, path: str) -> pl.Expr:
        """The value where it is `true` or `false`."""
        return self.json(path).replace_strict({"true": True, "false": False}, default=None, return_dtype=pl.Boolean)


def is_field_column(name: str) -> bool:
    """True for a name that only a field's column of `events` can have."""
    return name.startswith(_FIELD_COLUMN_STARTS)


def envelope_text(name: str) -> pl.Expr:
    return pl.col(name).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ") if name == "timestamp" else pl.col(name)


def _as_text(values: pl.Expr, kind: str) -> pl.Expr:
    if kind != "double":
        return values if kind == "string" else to_json(values, kind)
    # Which column a whole number went into depends on its neighbours, so 200 must read the same from either.
    is_whole = (values == values.floor()) & (values.abs() <= EXACT_IN_DOUBLE)
    return pl.when(is_whole).then(values).cast(pl.Int64).cast(pl.String).fill_null(to_json(values, kind))


def _in_envelope(path: str) -> list[pl.Expr]:
    """The fixed column of a path such as `labels.applicationName`, in any letter case; for other paths, nothing."""
    return [envelope_text(name)] if (name := _ENVELOPE_COLUMNS.get(path.lower())) else []


def _in_overflow(path: str) -> pl.Expr:
    return pl.col("overflow").map.get(pl.lit(path))
