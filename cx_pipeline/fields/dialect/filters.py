"""A filter of the settings, as SQL over a table's stored columns that no event can fail."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import duckdb
import polars as pl

from cx_pipeline.errors import SettingsError, UsageError, did_you_mean
from cx_pipeline.fields.dialect import tree
from cx_pipeline.fields.dialect.expressions import Expressions, kind_of_type
from cx_pipeline.fields.dialect.scopes import Scope, Source
from cx_pipeline.fields.dialect.tree import Node
from cx_pipeline.fields.dialect.values import Value, convert, named_value, path_value, shown_column
from cx_pipeline.fields.kinds import EXACT_IN_DOUBLE
from cx_pipeline.fields.resolver import Resolver, is_field_column
from cx_pipeline.fields.timestamps import TIMESTAMP

_ROWS = "filtered"
_STORED_TYPES: dict[str, pl.DataType] = {
    "U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER": pl.Int64(),
    "DOUBLE|FLOAT|DECIMAL.*": pl.Float64(),
    'VARCHAR|JSON|UUID|"NULL"': pl.String(),
    "BOOLEAN": pl.Boolean(),
    "DATE": pl.Date(),
    "TIMESTAMP.*": TIMESTAMP,
}
_SQL_TYPES = {
    pl.Int64: "BIGINT",
    pl.Float64: "DOUBLE",
    pl.String: "VARCHAR",
    pl.Boolean: "BOOLEAN",
    pl.Date: "DATE",
    pl.Datetime: "TIMESTAMPTZ",
}


@dataclass(frozen=True)
class Filter:
    """Or any other expression over one row."""

    sql: str
    paths: set[str]
    field_columns: set[str]
    named_columns: set[str]
    dtype: pl.DataType


def compile_filter(condition: str, schema: pl.Schema, resolver: Resolver, owner: str) -> Filter:
    return compile_expression(condition, "boolean", schema, resolver, f"The filter of {owner}")


def compile_expression(sql: str, kind: str | None, schema: pl.Schema, resolver: Resolver, subject: str) -> Filter:
    """`kind` is what a field that stands alone is read as. A condition's is "boolean".

    Its type, and whether it is refused, depend on the expression alone, never on the fields that events have brought.
    """
    try:
        with tree.cursor() as connection:
            return _Filters(connection, schema, resolver, subject).compile(sql, kind)
    except (duckdb.Error, UsageError, RecursionError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        if "volatile" in cause:
            cause = "it calls a function, such as random(), that gives another answer each time"
        what = "condition" if kind == "boolean" else "expression"
        raise SettingsError(
            f"{subject} cannot be used: {cause}. Write a SQL {what} on its columns or field paths."
        ) from None


def stored_type(sql_type: str) -> pl.DataType:
    """The column type that a table gives to a value of DuckDB's."""
    if sql_type.endswith("[]"):
        return pl.List(stored_type(sql_type.removesuffix("[]")))
    if dtype := next((dtype for pattern, dtype in _STORED_TYPES.items() if re.fullmatch(pattern, sql_type)), None):
        return dtype
    raise UsageError(f"a table cannot hold its type, {sql_type}; cast it to VARCHAR or a number")


def cast_to(sql: str, dtype: pl.DataType) -> str:
    """Null for a value that the column cannot hold."""
    if isinstance(dtype, pl.List):
        return f"list_transform({sql}, lambda item: {cast_to('item', dtype.inner)})"  # type: ignore[arg-type]
    return f"TRY_CAST(({sql}) AS {_SQL_TYPES[dtype.base_type()]})"


def evaluate(stored: pl.LazyFrame, expressions: Mapping[str, tuple[str, pl.DataType]]) -> pl.LazyFrame:
    """Polars streams the stored columns, and DuckDB works out each SQL expression on a batch at a time."""
    schema = stored.collect_schema()
    items = ", ".join(cast_to(sql, dtype) for sql, dtype in expressions.values())
    needed = columns_in(tree.parse_query(f"SELECT {items}"), schema) or schema.names()[:1]
    types = {name: dtype for name, (_, dtype) in expressions.items()}

    def compute(batch: pl.Series) -> pl.Series:
        with tree.cursor() as connection:
            connection.register("batch", batch.struct.unnest().to_arrow())
            result = connection.sql(f"SELECT {items} FROM batch").to_arrow_table()
        return pl.DataFrame(result.rename_columns(list(types))).cast(pl.Schema(types)).to_struct()

    results = pl.struct(needed).map_batches(compute, pl.Struct(types), is_elementwise=True)
    return stored.select(results=results).unnest("results")


def columns_in(node: Node, schema: pl.Schema) -> list[str]:
    named = {name.lower() for part in tree.walk(node) for name in tree.column_names(part)}
    return [name for name in schema if name.lower() in named]


class _Filters(Expressions):
    def __init__(
        self, connection: duckdb.DuckDBPyConnection, schema: pl.Schema, resolver: Resolver, subject: str
    ) -> None:
        super().__init__()
        self._connection = connection
        self._schema = schema
        self._resolver = resolver
        self._subject = subject
        self._named_columns: set[str] = set()
        self._paths: set[str] = set()
        self._field_columns: set[str] = set()
        self._from = tree.parse_query(f"FROM {_ROWS}")["from_table"]
        fixed = [name for name in schema if name not in resolver.columns.by_name]
        self._source = Source("", _ROWS, lambda: self._bind(tree.select(from_table=self._from), fixed))

    def compile(self, sql: str, kind: str | None) -> Filter:
        scope = Scope(self._describe, sources=(self._source,), from_table=self._from)
        parsed = tree.parse_expression(tree.with_keys_as_text(sql))
        plain = self.rewrite(parsed, scope, kind)
        # A run on no rows finds the filter's own faults, such as a bad regular expression, which TRY would hide.
        self._relation(tree.select(plain, from_table=self._from)).fetchall()
        node = self._never_failing(plain)
        # In WHERE, DuckDB refuses aggregates and windows.
        self._bind(tree.select(node, from_table=self._from, where_clause=tree.fill("x IS NULL", x=node)))
        dtype = str(scope.type_of(node))
        if kind == "boolean" and dtype not in ("BOOLEAN", '"NULL"'):
            raise UsageError(f"it gives {dtype}, not true or false")
        return Filter(
            tree.expression_text(node), self._paths, self._field_columns, self._named_columns, stored_type(dtype)
        )

    def value(self, node: Node, scope: Scope) -> Value | None:
        if use := scope.path_use(node):
            self._paths.add(use.path)
            value = path_value(self._resolver, use.path)
            return value.inside(use.steps) if use.steps else value
        names = tree.column_names(node)
        if not names or (name := names[0].lower()) in scope.parameters or name in self._source.columns:
            return None
        if len(names) == 1 and name in self._resolver.named:
            self._named_columns.add(name)
            return named_value(self._resolver, name)
        if len(names) == 1 and self._source.has_fields and is_field_column(name):
            self._field_columns.add(name)
            return Value((shown_column(self._resolver, name),) if name in self._schema else ())
        if scope.type_of(node) is None:  # a word such as current_date is no column, and is fine
            name = ".".join(names)
            raise SettingsError(
                f"{self._subject} names no column: {name}.{did_you_mean(name, [*self._schema, *self._resolver.named])}"
            )
        return None

    def query(self, node: Node, outer: Scope) -> Node:
        raise UsageError("it holds a query")

    def _between(self, node: Node, scope: Scope) -> Node:
        return self.rewrite(tree.fill("x >= a AND x <= b", x=node["input"], a=node["lower"], b=node["upper"]), scope)

    def _comparison(self, node: Node, operands: list[Node], scope: Scope) -> Node:
        if any(self._is_special(operand, scope) for operand in operands):
            return super()._comparison(node, operands, scope)
        operands = [self.rewrite(operand, scope) for operand in operands]
        texts = [tree.literal(operand, "STRING") is not None for operand in operands]
        types = [None if is_text else scope.type_of(part) for part, is_text in zip(operands, texts, strict=True)]
        for n, operand in enumerate(operands):
            if texts[n] and (dtype := next(filter(None, types), None)):  # a mistyped time must not just match nothing
                self._connection.execute(f"SELECT CAST({tree.expression_text(operand)} AS {dtype})").fetchall()
            elif types[n] == "VARCHAR" and "double" in map(kind_of_type, types):
                is_large = any(abs(int(tree.literal(part, "INTEGER") or 0)) >= EXACT_IN_DOUBLE for part in operands)
                operands[n] = tree.fill(str(convert("x", "string", "whole" if is_large else "double")), x=operand)
        return node | ({"left": operands[0], "right": operands[1]} if "left" in node else {"children": operands})

    def _never_failing(self, node: Node) -> Node:
        """Each step gives null where it would raise, so `OR` and `coalesce` around it still count."""
        if not any(map(tree.column_names, tree.walk(node))):
            if node["class"] in ("CAST", "FUNCTION"):  # an error here is the filter's own
                self._connection.execute(f"SELECT {tree.expression_text(node)}").fetchall()
            return node
        new = tree.map_children(node, self._never_failing)
        if node["class"] == "CAST":
            new |= {"try_cast": True}
        if node["class"] in ("COLUMN_REF", "CONJUNCTION", "LAMBDA") or tree.function_name(node) == "row":
            return new
        return tree.fill("TRY(x)", x=new | {"alias": ""}) | {"alias": node.get("alias", "")}

    def _describe(self, query: Node) -> dict[str, str] | None:
        try:
            return self._bind(query)
        except duckdb.Error:
            return None

    def _bind(self, query: Node, columns: list[str] | None = None) -> dict[str, str]:
        relation = self._relation(query, columns)
        return dict(zip(relation.columns, map(str, relation.types), strict=True))

    def _relation(self, query: Node, columns: list[str] | None = None) -> duckdb.DuckDBPyRelation:
        """Over no rows, and just the columns that the query names: the table may have thousands."""
        names = columns or columns_in(query, self._schema) or self._schema.names()[:1]
        self._connection.register(_ROWS, pl.DataFrame(schema={name: self._schema[name] for name in names}).to_arrow())
        return self._connection.sql(tree.query_text(query))
