"""A field is a path and the kind of value found there."""

from typing import Any, NamedTuple, Self

import msgspec
import polars as pl

EXACT_IN_DOUBLE = 2**53
LONG_RANGE = range(-(2**63), 2**63)

NUMBER_TEXT = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?$"
"""Text that reads as a number."""

EMPTY_LIST = "list<>"
"""The kind of `[]` until it is stored, in whichever list column its path has."""

LARGE_LONG = "large long"
"""The kind of a `long` past 2^53 until it is stored. No `double` column can hold it alone."""

_SCALARS: dict[str, pl.DataType] = {
    "string": pl.String(),
    "long": pl.Int64(),
    "double": pl.Float64(),
    "boolean": pl.Boolean(),
}
DTYPES: dict[str, pl.DataType] = {
    **_SCALARS,
    **{f"list<{kind}>": pl.List(dtype) for kind, dtype in _SCALARS.items()},
    "json": pl.String(),
    EMPTY_LIST: pl.List(pl.String),
}
KIND_OF_TYPE = {str: "string", int: "long", float: "double", bool: "boolean"}

ROW = "row"
"""The column of a frame of cells that says which row each belongs to."""


class Field(NamedTuple):
    path: str
    kind: str

    @property
    def key(self) -> str:
        """The field's name among decoded cells."""
        return f"{self.kind}:{self.path}"

    @classmethod
    def from_key(cls, key: str) -> Self:
        kind, _, path = key.partition(":")
        return cls(path, kind)


def holds_text(kind: str) -> bool:
    return not any(typed in kind for typed in ("long", "double", "boolean", "timestamp"))


def kind_of(value: Any) -> str:
    """The kind of any JSON value but null and an object."""
    if type(value) is not list:
        return "json" if type(value) is int and value not in LONG_RANGE else KIND_OF_TYPE[type(value)]
    types = set(map(type, value))
    if not types:
        return EMPTY_LIST
    if types == {int}:
        return "list<long>" if min(value) in LONG_RANGE and max(value) in LONG_RANGE else "json"
    if types == {int, float}:
        return "list<double>" if all(type(item) is float or abs(item) <= EXACT_IN_DOUBLE for item in value) else "json"
    kind = KIND_OF_TYPE.get(types.pop())
    return f"list<{kind}>" if kind and not types else "json"


def json_kinds(texts: pl.Series) -> pl.Series:
    """The kind of each value that is given as JSON text."""
    text = pl.col("text")
    arrays = texts.filter(texts.str.starts_with("[")).unique()
    of_arrays = pl.Series([kind_of(msgspec.json.decode(array)) for array in arrays], dtype=pl.String)
    kinds = (
        pl.when(text.str.starts_with('"'))
        .then(pl.lit("string"))
        .when(text.str.starts_with("["))
        .then(text.replace_strict(arrays, of_arrays, default=None, return_dtype=pl.String))
        .when(text.is_in(["true", "false"]))
        .then(pl.lit("boolean"))
        .when(text.str.contains("[.eE]"))
        .then(pl.lit("double"))
        .when(text.cast(pl.Int64, strict=False).is_null())
        .then(pl.lit("json"))
        .otherwise(pl.lit("long"))
    )
    return texts.to_frame("text").select(kind=kinds).to_series()


def overflow_cells(stored: pl.DataFrame) -> pl.DataFrame:
    """The entries of the column `overflow`, one a row: `row` (its position in the frame), `path` and `text` (JSON)."""
    entries = stored.select(entry=pl.col("overflow").map.entries()).with_row_index(ROW).drop_nulls()
    return entries.explode("entry").unnest("entry").drop_nulls("key").rename({"key": "path", "value": "text"})


def to_json(values: pl.Expr, kind: str) -> pl.Expr:
    """Which column a whole number is in depends on its neighbours, so 5 is written `5` from a double too."""
    if kind == "json":
        return values
    wrapped = pl.struct(values.alias("v")).struct.json_encode()
    text = pl.when(values.is_not_null()).then(wrapped.str.strip_prefix('{"v":').str.strip_suffix("}"))
    if kind == "list<double>":
        return text.str.replace_all(r"\.0([,\]])", "$1")
    return text.str.strip_suffix(".0") if kind == "double" else text


def from_json(texts: pl.Expr, kind: str) -> pl.Expr:
    """The texts must be of that kind, with no spaces."""
    match kind:
        case "json":
            return texts
        case "long" | "double":
            return texts.cast(DTYPES[kind])
        case "boolean":
            return texts == "true"
        case "list<long>" | "list<double>":  # a cast gives the nearest double however many digits there are
            return texts.str.extract_all(r"[^\[\],]+").cast(DTYPES[kind])
    return texts.str.json_decode(DTYPES[kind])


def spread(values: pl.Series, rows: pl.Series, height: int) -> pl.Series:
    """A series of `height` nulls with `values` at `rows`, which ascend."""
    if len(values) == height:
        return values
    positions = pl.Series(dtype=pl.UInt32).clear(height)
    return values.gather(positions.scatter(rows, pl.int_range(len(rows), dtype=pl.UInt32, eager=True)))


def lists_by_row(cells: pl.DataFrame, height: int) -> pl.Series:
    """For each of `height` rows, the list of its cells, or null. Column `row` says where each cell belongs."""
    lists = cells.group_by(ROW).agg(cells=pl.struct(pl.exclude(ROW))).sort(ROW)
    return spread(lists["cells"], lists[ROW], height)
