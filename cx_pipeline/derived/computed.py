"""SQL expressions over a table's rows. Polars streams the stored columns, and DuckDB works on a batch at a time."""

from collections.abc import Mapping

import polars as pl

from cx_pipeline.derived.rows import TeamRows
from cx_pipeline.fields.dialect import tree
from cx_pipeline.fields.dialect.filters import Filter, columns_in, compile_filter
from cx_pipeline.lake.read import Selection

_PASSES = "passes the filter"


def filter_of(rows: Selection, condition: str, owner: str) -> Filter:
    return compile_filter(condition, rows.snapshot.scan([]).collect_schema(), rows.resolver, owner)


def computed(rows: Selection, expressions: Mapping[str, tuple[str, pl.DataType]]) -> pl.LazyFrame:
    """A column for each SQL expression, of the type given with it, and a row for each of the selection's."""
    stored = rows.snapshot.scan(rows.files)
    schema = stored.collect_schema()
    items = ", ".join(sql for sql, _ in expressions.values())
    needed = columns_in(tree.parse_query(f"SELECT {items}"), schema) or schema.names()[:1]
    types = {name: dtype for name, (_, dtype) in expressions.items()}

    def compute(batch: pl.Series) -> pl.Series:
        with tree.cursor() as connection:
            connection.register("batch", batch.struct.unnest().to_arrow())
            result = connection.sql(f"SELECT {items} FROM batch").to_arrow_table()
        return pl.DataFrame(result.rename_columns(list(types))).cast(pl.Schema(types)).to_struct()

    results = pl.struct(needed).map_batches(compute, pl.Struct(types), is_elementwise=True)
    return stored.select(results=results).unnest("results")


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
