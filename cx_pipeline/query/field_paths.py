"""What `sql` knows of the fields in range: the type to give a path, and what the answer leaves out."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import duckdb
import polars as pl

from cx_pipeline.derived.built_in import FIELD_USAGE
from cx_pipeline.derived.computed import computed
from cx_pipeline.derived.left_out import FieldsInRange, Named
from cx_pipeline.errors import CxError, UsageError
from cx_pipeline.fields.dialect import tree
from cx_pipeline.fields.dialect.queries import Queries
from cx_pipeline.fields.dialect.scopes import PathUse
from cx_pipeline.fields.dialect.values import SQL_TYPES, Value, is_envelope_path, path_value
from cx_pipeline.fields.kinds import EXACT_IN_DOUBLE
from cx_pipeline.lake.read import select
from cx_pipeline.query.scope import Scope
from cx_pipeline.query.views import Views
from cx_pipeline.run_context import EVENTS

_NUMBERS = {"long", "double"}


class LakeQueries(Queries):
    def __init__(self, scope: Scope, views: Views, bind: Callable[[str], duckdb.DuckDBPyRelation | None]) -> None:
        super().__init__(self._columns_of)
        self._scope = scope
        self._views = views
        self._bind = bind
        self._described: dict[str, dict[str, str] | None] = {}
        self._tables: dict[str, _TableFields] = {}

    def statement(self, sql: str) -> str:
        self._described.clear()  # the last statement may have made or changed a table
        return super().statement(sql)

    def notices(self) -> list[str]:
        """For a query that has run, so a name that is no column was an alias."""
        columns = self._named_columns()
        names = dict.fromkeys([*self._tables, *columns])
        return [line for name in names for line in self._table(name).notices(columns[name], self.measured)]

    def advice(self) -> list[str]:
        """For a query that DuckDB has refused."""
        return [line for name, columns in self._named_columns().items() for line in self._table(name).advice(columns)]

    def path_value(self, use: PathUse) -> Value:
        name, *others = self._with_fields(use.origins)
        if others:
            raise UsageError(
                f"{use.path} could be of {name} or {others[0]}, which have columns of their own. "
                "Select it in each subquery that reads one of them."
            )
        return replace(self._table(name).path_value(use), table=name)

    def ordered_kind(self, value: Value) -> str:
        return self._table(value.table).ordered_kind(value) if value.table else value.kind

    def _named_columns(self) -> dict[str, set[str]]:
        columns = defaultdict(set)
        for column, origins in self.field_columns:
            for name in self._with_fields(origins):
                columns[name].add(column)
        return columns

    def _with_fields(self, origins: frozenset[str]) -> list[str]:
        """A table that a statement has made may hold rows of any that was read."""
        read = sorted(name for name in self._scope.tables_read if self._views.selection(name).snapshot.has_fields)
        return [name for name in read if name in origins] or read or [EVENTS]

    def _table(self, name: str) -> "_TableFields":
        if name not in self._tables:
            scope, usage = self._scope, self._scope.context.lake.table(FIELD_USAGE)
            rows = select(usage, scope.hours, scope.teams).rows if name == EVENTS and usage.open() else None
            self._tables[name] = _TableFields(FieldsInRange(self._views.selection(name), rows))
        return self._tables[name]

    def _columns_of(self, query: tree.Node) -> dict[str, str] | None:
        if (sql := tree.query_text(query)) not in self._described:
            try:
                relation = self._bind(sql)
            except (duckdb.Error, CxError):  # if it is the query's own fault, running it will say so
                relation = None
            self._described[sql] = (
                None if relation is None else dict(zip(relation.columns, map(str, relation.types), strict=True))
            )
        return self._described[sql]


class _TableFields:
    """Of `events` or a child table."""

    def __init__(self, fields: FieldsInRange) -> None:
        self.fields = fields
        self._kinds: dict[str, str] = {}
        self._ordered_kinds: dict[str, str] = {}
        self._rounded: list[str] = []

    def notices(self, columns: set[str], measured: set[str]) -> list[str]:
        existing = columns & self.fields.events.resolver.columns.by_name.keys()
        named = Named(self._kinds, existing, measured & self._kinds.keys())
        return [*self.fields.notices(named), *self._rounded] if self.fields.events.files else []

    def advice(self, columns: set[str]) -> list[str]:
        missing = sorted(columns - self.fields.events.resolver.columns.by_name.keys())
        return list(filter(None, map(self.fields.only_in_overflow, missing)))

    def path_value(self, use: PathUse) -> Value:
        if use.path not in self._kinds:
            self._kinds[use.path] = self._kind_for_all(use.path)
        value = path_value(self.fields.events.resolver, use.path, use.table, stored=False)
        return replace(value, kind=self._kinds[use.path])

    def ordered_kind(self, value: Value) -> str:
        if value.kind != "string" or (path := value.path) is None:
            return value.kind
        if path not in self._ordered_kinds:
            stored = path_value(self.fields.events.resolver, path)
            texts, numbers, wholes = self._count(
                *(f"{stored.read(kind)} IS NOT NULL" for kind in ("string", "double", "whole"))
            )
            # Among names or hashes, a few that are all digits do not make a field of numbers.
            is_number = numbers and (self.fields.kinds(path) & _NUMBERS or 2 * numbers >= texts)
            self._ordered_kinds[path] = "string" if not is_number else "whole" if wholes == numbers else "double"
        return self._ordered_kinds[path]

    def _kind_for_all(self, path: str) -> str:
        """The kind that shows each of the path's values exactly."""
        kinds, resolver = self.fields.kinds(path), self.fields.events.resolver
        if is_envelope_path(path):
            return "time" if path.lower() == "metadata.timestamp" and not kinds else "string"
        stored = path_value(resolver, path)
        is_widened = resolver.plain_kind(path) != next(iter(resolver.columns.of_path(path)), None)
        is_rounded = f"abs({stored.read('whole')}) > {EXACT_IN_DOUBLE}"
        if (kinds == _NUMBERS or is_widened) and self._count(is_rounded)[0]:
            if is_widened:
                self._rounded.append(f"{path} has integers past 2^53, rounded until `cx-pipeline run` widens it.")
            return "string"
        if kinds == _NUMBERS:
            return "double"
        return next(iter(kinds)) if len(kinds) == 1 and kinds <= SQL_TYPES.keys() - {"json"} else "string"

    def _count(self, *conditions: str) -> tuple[int, ...]:
        tests = {str(n): (sql, pl.Boolean()) for n, sql in enumerate(conditions)}
        return computed(self.fields.events, tests).sum().collect(engine="streaming").row(0)
