"""SQL expressions over a table's rows."""

from collections.abc import Mapping

import polars as pl

from cx_pipeline.derived.rows import TeamRows
from cx_pipeline.fields.dialect.filters import Filter, compile_filter, evaluate
from cx_pipeline.lake.read import Selection

_PASSES = "passes the filter"


def filter_of(rows: Selection, condition: str, owner: str) -> Filter:
    return compile_filter(condition, rows.snapshot.scan([]).collect_schema(), rows.resolver, owner)


def computed(rows: Selection, expressions: Mapping[str, tuple[str, pl.DataType]]) -> pl.LazyFrame:
    """A column for each SQL expression, of the type given with it, and a row for each of the selection's."""
    return evaluate(rows.snapshot.scan(rows.files), expressions)


def filtered(
    rows: TeamRows, condition: str | None, owner: str, numbers: Mapping[str, str] | None = None
) -> pl.LazyFrame:
    """The rows that meet the condition, with a column of doubles for each SQL expression in `numbers`."""
    expressions: dict[str, tuple[str, pl.DataType]] = {
        name: (sql, pl.Float64()) for name, sql in (numbers or {}).items()
    }
    if condition:
        expressions[_PASSES] = filter_of(rows, condition, owner).sql, pl.Boolean()
    whole = Selection(rows.snapshot, rows.files)
    both = pl.concat([whole.rows, computed(whole, expressions)], how="horizontal") if expressions else whole.rows
    both = rows.wanted(both)
    return both.filter(pl.col(_PASSES)).drop(_PASSES) if condition else both
