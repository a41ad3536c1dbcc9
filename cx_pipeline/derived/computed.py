"""SQL expressions over a table's rows."""

from collections.abc import Iterable, Mapping

import polars as pl

from cx_pipeline.derived.rows import TeamRows
from cx_pipeline.fields.dialect.filters import Filter, compile_expression, compile_filter, evaluate
from cx_pipeline.lake.read import Selection

_PASSES = "passes the filter"


def filter_of(rows: Selection, condition: str, owner: str) -> Filter:
    return compile_filter(condition, rows.snapshot.scan([]).collect_schema(), rows.resolver, owner)


def computed(rows: Selection, expressions: Mapping[str, tuple[str, pl.DataType]]) -> pl.LazyFrame:
    """A column for each SQL expression, of the type given with it, and a row for each of the selection's."""
    return evaluate(rows.snapshot.scan(rows.files), expressions)


def expression_of(rows: Selection, sql: str, kind: str | None, subject: str) -> Filter:
    return compile_expression(sql, kind, rows.snapshot.scan([]).collect_schema(), rows.resolver, subject)


def filtered(
    rows: TeamRows,
    condition: str | None,
    owner: str,
    more: Mapping[str, tuple[str, pl.DataType]] | None = None,
    names: Iterable[str | None] = (),
) -> pl.LazyFrame:
    """The rows that meet the condition, with a column for each SQL expression in `more`, and those named columns."""
    expressions = {**(more or {})}
    if condition:
        expressions[_PASSES] = filter_of(rows, condition, owner).sql, pl.Boolean()
    whole = Selection(rows.snapshot, rows.files)
    both = rows.wanted(pl.concat([whole.rows_with(names), computed(whole, expressions)], how="horizontal"))
    return both.filter(pl.col(_PASSES)).drop(_PASSES) if condition else both
