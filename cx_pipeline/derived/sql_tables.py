"""An aggregate that is a query of DuckDB's, over one team's hour of one table."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import duckdb
import polars as pl

from cx_pipeline.derived.aggregates import DIALECT, GROUP
from cx_pipeline.derived.rows import TeamRows
from cx_pipeline.derived.table import DerivedTable, Inputs
from cx_pipeline.errors import SettingsError, UsageError
from cx_pipeline.fields.dialect import tree
from cx_pipeline.fields.dialect.filters import cast_to, columns_in, stored_type
from cx_pipeline.fields.dialect.queries import Queries
from cx_pipeline.fields.dialect.scopes import PathUse, Scope
from cx_pipeline.fields.dialect.tree import Node
from cx_pipeline.fields.dialect.values import Value, path_value
from cx_pipeline.fields.resolver import Resolver, is_field_column
from cx_pipeline.flatten.streaming import lazy_frames
from cx_pipeline.lake.engine import connect
from cx_pipeline.lake.table import HOURLY
from cx_pipeline.plain_text import sql_identifier, sql_string
from cx_pipeline.run_context import EVENTS
from cx_pipeline.settings.aggregates import AggregateSettings, check_column_name
from cx_pipeline.storage.scratch import scratch_folder

_BATCH_ROWS = 32_768
_MEASURE_WORDS = re.compile(
    r"""'[^']*'|"[^"]*"|(?<![\w.])(?:count_distinct\s*\(|quantile\s*\(|count\b(?!\s*\())""", re.I
)
_IN_SQL = {"count": "count(*)", "count_distinct(": "count(DISTINCT ", "quantile(": "quantile_cont("}


@dataclass(frozen=True, kw_only=True)
class SqlTable(DerivedTable):
    sql: str

    def transform(self, rows: TeamRows, inputs: Inputs) -> pl.LazyFrame:
        whole = rows.rows_with(rows.resolver.named)
        try:
            with tree.cursor() as connection:
                query = _Query(connection, self.upstream, whole.collect_schema(), rows.resolver, self.sql)
        except (duckdb.Error, ValueError, RecursionError) as error:
            raise _refusal(self.name, error) from None

        def frames() -> Iterator[pl.DataFrame]:
            # A file, since a query may read its table twice, and DuckDB must reach no other.
            with scratch_folder() as scratch, connect(scratch) as connection:
                whole.select(query.needed).sink_parquet(path := scratch / "rows.parquet", compression="lz4")
                source = f"read_parquet({sql_string(str(path))}, hive_partitioning = false)"
                connection.execute(
                    f"CREATE VIEW {sql_identifier(self.upstream)} AS FROM {source};"
                    f"SET allowed_directories = [{sql_string(str(scratch))}]; SET enable_external_access = false"
                )
                try:
                    for batch in connection.sql(query.text).to_arrow_reader(_BATCH_ROWS):
                        yield pl.DataFrame(batch).cast(query.schema)
                except (duckdb.DataError, duckdb.InvalidInputException) as error:
                    raise SettingsError(
                        f"{_refusal(self.name, error)} TRY_CAST and TRY(…) give null instead."
                    ) from None

        return lazy_frames(frames, query.schema)


class _Query(Queries):
    """Its types follow from the text alone: a field that nothing else tells about is text, and a number in `min`."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, table: str, schema: pl.Schema, resolver: Resolver, sql: str
    ) -> None:
        super().__init__(self._columns_of)
        self._connection, self._table, self._schema, self._resolver = connection, table, schema, resolver
        self._fixed = [name for name in schema if name not in resolver.columns.by_name]
        plain = self.query(tree.parse_query(tree.with_keys_as_text(sql)), Scope(self._columns_of))
        relation = self._bound(plain)
        relation.fetchall()  # on no rows, this finds such faults as a bad regular expression
        types = {name: str(dtype) for name, dtype in zip(relation.columns, relation.types, strict=True)}
        names = [name for name in types if name not in HOURLY]
        if len({name.lower() for name in types}) < len(relation.columns):
            raise UsageError("two of its columns have one name. Rename one with AS")
        for name in names:
            check_column_name(name.lower())
        self.schema = pl.Schema({name.lower(): stored_type(types[name]) for name in names})
        if not self.schema:
            raise UsageError("it gives no column but team_id, dt and hr, which every table has")
        items = ", ".join(
            f"{cast_to(sql_identifier(name), dtype)} AS {sql_identifier(name)}" for name, dtype in self.schema.items()
        )
        self.text = f"SELECT {items} FROM ({tree.query_text(plain)})"
        has_star = any(part.get("class") == "STAR" for part in tree.walk(plain))
        self.needed = list(dict.fromkeys([*columns_in(plain, schema), *(self._fixed if has_star else HOURLY[:1])]))

    def path_value(self, use: PathUse) -> Value:
        return path_value(self._resolver, use.path, use.table, stored=False)

    def ordered_kind(self, value: Value) -> str:
        return (
            "double"
            if value.kind == "string" and not (value.path or "").startswith(("labels", "metadata"))
            else value.kind
        )

    def value(self, node: Node, scope: Scope) -> Value | None:
        """A field column's name stands for its path, and is null until an event brings it."""
        names = tree.column_names(node)
        if names and is_field_column(name := names[-1].lower()) and any(source.has_fields for source in scope.sources):
            field = self._resolver.columns.by_name.get(name)
            return self.path_value(PathUse(".".join(names[:-1]), field.path)) if field else Value((), path=name)
        return super().value(node, scope)

    def _bound(self, query: Node) -> duckdb.DuckDBPyRelation:
        names = dict.fromkeys([*self._fixed, *columns_in(query, self._schema)])
        self._connection.register(
            self._table, pl.DataFrame(schema={name: self._schema[name] for name in names}).to_arrow()
        )
        return self._connection.sql(tree.query_text(query))

    def _columns_of(self, query: Node) -> dict[str, str] | None:
        try:
            relation = self._bound(query)
        except duckdb.Error:
            return None
        return dict(zip(relation.columns, map(str, relation.types), strict=True))


def sql_table(settings: AggregateSettings) -> SqlTable:
    sql = settings.sql or _as_query(settings)
    try:
        query = tree.parse_query(tree.with_keys_as_text(sql))
    except UsageError as error:
        raise _refusal(settings.name, error) from None
    own = {cte["key"].lower() for part in tree.walk(query) for cte in part.get("cte_map", {}).get("map", ())}
    tables = sorted({part["table_name"].lower() for part in tree.walk(query) if part.get("type") == "BASE_TABLE"} - own)
    if len(tables) != 1 or settings.table not in (EVENTS, *tables):
        raise _refusal(settings.name, UsageError(f"it must read one table, and reads {', '.join(tables) or 'none'}"))
    return SqlTable(
        name=settings.name,
        description=f"One row for each row that this query gives for a team's hour:\n\n```sql\n{sql.strip()}\n```",
        group=GROUP,
        digest=settings.digest() + DIALECT,
        upstream=tables[0],
        columns={
            name: f"`{text}`" for name, text in (dict(settings.groups) | settings.measures).items() if not settings.sql
        },
        sql=sql,
    )


def _as_query(settings: AggregateSettings) -> str:
    """For settings with a measure that is worked out from others."""
    items = dict(settings.groups) | settings.measures
    if settings.every:
        items["time"] = f"time_bucket(INTERVAL {int(settings.every.total_seconds())} SECOND, timestamp)"
    for name, text in settings.measures.items():
        items[name] = _MEASURE_WORDS.sub(lambda word: _IN_SQL.get("".join(word[0].lower().split()), word[0]), text)
    selected = ", ".join(f"{sql} AS {sql_identifier(name)}" for name, sql in items.items())
    condition = f"\nWHERE {settings.filter}" if settings.filter else ""
    return f"SELECT {selected}\nFROM {sql_identifier(settings.table)}{condition}\nGROUP BY ALL"


def _refusal(name: str, error: Exception) -> SettingsError:
    cause = " ".join(str(error).partition("\n\nLINE")[0].split()).rstrip(".")
    return SettingsError(f"The SQL of aggregate {name} cannot be used: {cause}.")
