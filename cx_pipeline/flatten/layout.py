"""Lays rows out as the table holds them: each value in its field's column, or else in `overflow`."""

from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from cx_pipeline.fields.columns import FieldColumns
from cx_pipeline.fields.conversions import is_exact_in_both, read_as
from cx_pipeline.fields.fixed_columns import FIXED_COLUMNS
from cx_pipeline.fields.kinds import DTYPES, LARGE_LONG, ROW, Field, from_json, lists_by_row, to_json
from cx_pipeline.flatten.column_budget import storing_kind
from cx_pipeline.flatten.envelope import normal_severities
from cx_pipeline.flatten.pieces import APPLICATION
from cx_pipeline.flatten.row_groups import Gatherer, Part

_FIXED_TEXTS = [name for name, dtype in FIXED_COLUMNS.items() if dtype == pl.String]


class Layout:
    """Where one file puts the fields that its rows use."""

    def __init__(self, fields: Iterable[Field], columns: FieldColumns, fixed: Mapping[str, pl.DataType]) -> None:
        self._column_of: dict[str, str] = {}
        self._uncounted: set[str] = set()
        self.overflowing: set[str] = set()
        """The paths, among those fields, that have values with no column."""
        self.fractions: set[str] = set()
        """The paths whose `long` plain column has met a number that it cannot hold, in the rows so far."""
        self._columns = columns
        self._gathered: dict[Field, None] = {}
        gathered_as = {name: name for name in _FIXED_TEXTS}
        for field in fields:
            names = columns.of_path(field.path)
            kind = _storing_kind(field.kind, list(names))
            if kind in names:
                self._column_of[field.key] = names[kind]
            else:
                self.overflowing.add(field.path)
            if kind == "list<double>" or {kind, next(iter(names), None)} == {"long", "double"}:
                self._uncounted.update(names.values())
            if names:
                self._gathered[gathered := Field(field.path, kind)] = None
                gathered_as[field.key] = gathered.key
        self._gatherer = Gatherer(gathered_as)
        paths = {field.path for field in self._gathered}
        used = {*self._column_of.values(), *(next(iter(columns.of_path(path).values())) for path in paths)}
        self.schema = pl.Schema({**fixed} | {name: DTYPES[field.kind] for name, field in columns if name in used})

    def rows(self, parts: Sequence[Part]) -> pl.DataFrame:
        """Under the table's names. Columns that they do not use are left out."""
        texts, to_overflow = self._gatherer.gather(parts)
        to_overflow = [_as_json(pl.concat(to_overflow))] if to_overflow else []
        stored = {name: texts[name] for name in (*parts[0].numbers.schema.names, *_FIXED_TEXTS)}
        stored["severity"] = normal_severities(stored["severity"])
        used = [field for field in self._gathered if texts[field.key].null_count() < len(texts)]
        typed = texts.select(_typed(pl.nth(texts.get_column_index(field.key)), field.kind) for field in used)

        def store(name: str, values: pl.Series) -> None:
            stored[name] = stored[name].fill_null(values) if name in stored else values

        for (path, kind), values in zip(used, typed.get_columns(), strict=True):
            names, left = self._columns.of_path(path), values
            plain_kind, plain = next(iter(names.items()))
            if plain_kind != kind:
                copies, left = self._copies(values, path, kind, plain_kind)
                if copies is not None:
                    store(plain, copies)
            if kind in names:
                store(names[kind], left)
            else:
                present = left.to_frame("value").with_row_index(ROW).drop_nulls()
                to_overflow.append(present.select(ROW, path=pl.lit(path), text=to_json(pl.col("value"), kind)))
        if any(len(cells) for cells in to_overflow):
            entries = pl.concat(to_overflow).rename({"path": "key", "text": "value"})
            stored["overflow"] = lists_by_row(entries, len(texts)).cast(FIXED_COLUMNS["overflow"])
        return pl.DataFrame(stored)

    def column_usage(self, usage: pl.DataFrame) -> pl.DataFrame:
        """The usage of fields as that of columns, less those where the values decide on the column or the size."""
        counted = {key: name for key, name in self._column_of.items() if name not in self._uncounted}
        column = pl.col("key").replace_strict(counted, default=None, return_dtype=pl.String)
        named = usage.with_columns(column=column).drop_nulls("column")
        return named.group_by(APPLICATION, "column").agg(events=pl.sum("values"), bytes=pl.sum("bytes"))

    def _copies(self, values: pl.Series, path: str, kind: str, plain_kind: str) -> tuple[pl.Series | None, pl.Series]:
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
        return copies, frame.select(pl.when(~is_exact_in_both(source, kind)).then(source)).to_series()


def _storing_kind(kind: str, kinds_with_columns: Sequence[str]) -> str:
    if kind == LARGE_LONG:
        return "long"
    return (
        "double" if kind == "long" and kinds_with_columns[:1] == ["double"] else storing_kind(kind, kinds_with_columns)
    )


def _typed(texts: pl.Expr, kind: str) -> pl.Expr:
    return texts if kind == "string" else from_json(texts, kind)


def _as_json(cells: pl.DataFrame) -> pl.DataFrame:
    """A fraction is written as it would be from a column."""
    key, text = pl.col("key"), pl.col("text")
    written = [
        to_json(_typed(pl.when(key.str.starts_with(f"{kind}:")).then(text), kind), kind)
        for kind in ("string", "double", "list<double>")
    ]
    return cells.select(ROW, path=key.str.splitn(":", 2).struct[1], text=pl.coalesce(*written, text))
