"""Rewrites whole statements: finds each SELECT, and what is in scope in each of its clauses."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial

import duckdb

from cx_pipeline.errors import UsageError
from cx_pipeline.fields.dialect import tree
from cx_pipeline.fields.dialect.expressions import Expressions, selected
from cx_pipeline.fields.dialect.scopes import Describe, PathUse, Scope, Source, written_path
from cx_pipeline.fields.dialect.tree import Node
from cx_pipeline.fields.dialect.values import SQL_TYPES, Value
from cx_pipeline.fields.resolver import is_field_column
from cx_pipeline.plain_text import sql_identifier

_KINDS = {dtype: kind for kind, dtype in reversed(SQL_TYPES.items())} | {"TIMESTAMP WITH TIME ZONE": "time"}
_BEFORE_A_QUERY = (b"(", b"as", b"explain", b"analyze")


class Queries(Expressions):
    def __init__(self, describe: Describe) -> None:
        super().__init__()
        self._describe = describe
        self.field_columns: set[tuple[str, frozenset[str]]] = set()
        """Those that the statements name, whether they exist or not, each with the tables that it may be of."""

    @abstractmethod
    def path_value(self, use: PathUse) -> Value: ...

    def statement(self, sql: str) -> str:
        """The statement itself when it needs no change, so that DuckDB's errors quote what was typed."""
        try:
            query = tree.parse_query(sql)
        except UsageError:
            return self._around_queries(sql)
        return self._changed(query) or sql

    def _changed(self, query: Node) -> str | None:
        new = self.query(query, Scope(self._describe))
        return tree.query_text(new) if new != query else None

    def _around_queries(self, sql: str) -> str:
        """DuckDB gives no tree for CREATE, COPY or EXPLAIN, but does for the queries in them."""
        text = sql.encode()
        starts = [start for start, _ in duckdb.tokenize(sql)]
        words = [
            (text[start:end].split() or [b""])[0].lower()
            for start, end in zip(starts, [*starts[1:], len(text)], strict=True)
        ]
        result, done = b"", 0
        for n, word in enumerate(words):
            is_query = word in (b"select", b"with") or (word == b"from" and words[n - 1] in _BEFORE_A_QUERY)
            if starts[n] < done or not is_query:
                continue
            depth, end = 0, len(text)
            for later, start in zip(words[n:], starts[n:], strict=True):
                if (depth := depth + later.startswith(b"(") - later.startswith(b")")) < 0:
                    end = start
                    break
            try:
                query = tree.parse_query(text[starts[n] : end].decode())
            except UsageError:
                continue
            changed = self._changed(query)
            result += text[done : starts[n]] + (changed.encode() if changed else text[starts[n] : end])
            done = end
        return (result + text[done:]).decode()

    def value(self, node: Node, scope: Scope) -> Value | None:
        if (use := scope.path_use(node)) is None:
            names = [name.lower() for name in tree.column_names(node)]
            if names and is_field_column(names[-1]):
                source = scope.source_of(names)
                # A column of another table, or an alias, may have such a name too.
                sources = [source] if source else scope.sources
                self.field_columns |= {(names[-1], one.origins) for one in sources if one.has_fields}
            return None
        if use.column_type:
            column = ".".join(map(sql_identifier, filter(None, (use.table, use.path))))
            kind = _KINDS.get(use.column_type)
            value = Value(((kind, column),), kind) if kind else Value((("string", f"{column}::VARCHAR"),))
        else:
            value = self.path_value(use)
        value = value.inside(use.steps) if use.steps else value
        return value.as_one_place() if use in scope.grouped else value

    def query(self, node: Node, outer: Scope) -> Node:
        scope = Scope(self._describe, outer if outer.sources else outer.outer, outer.ctes, parameters=outer.parameters)
        ctes = []
        for cte in node["cte_map"].get("map", ()):
            ctes.append(tree.map_children(cte, partial(self.rewrite, scope=scope)))
            scope = replace(scope, ctes=(*scope.ctes, ctes[-1]))
        rest: Node = node | {"cte_map": {}}
        new = self._select(rest, scope) if node["type"] == "SELECT_NODE" else self._set_operation(rest, scope)
        return new | {"cte_map": node["cte_map"] | ({"map": ctes} if ctes else {})}

    def _set_operation(self, node: Node, scope: Scope) -> Node:
        def rewritten(child: Node) -> Node:
            if not tree.is_query(child) and (path := written_path(child)):  # in ORDER BY, it names a column
                return tree.parse_expression(sql_identifier(path))
            return self.rewrite(child, scope)

        return tree.map_children(node, rewritten)

    def _select(self, node: Node, scope: Scope) -> Node:
        from_table, scope = self._from(node["from_table"], scope)
        scope = replace(scope, from_table=from_table)
        items = node["select_list"]
        by_all = node.get("aggregate_handling") == "FORCE_AGGREGATES"
        keys = items if by_all else node.get("group_expressions", [])
        uses = (scope.path_use(selected(key, items)) for key in keys)
        grouped = replace(scope, grouped=frozenset(filter(None, uses)))
        self.severity_names |= {
            item["alias"].lower() for item in items if item.get("alias") and self.is_severity(item, scope)
        }
        new = node | {"from_table": from_table, "select_list": [self._item(item, grouped) for item in items]}
        for clause, where in ("where_clause", scope), ("having", grouped), ("qualify", grouped):
            if node.get(clause):
                new[clause] = self.rewrite(node[clause], where, "boolean")
        if node.get("group_expressions"):
            new["group_expressions"] = [self.rewrite(key, grouped) for key in node["group_expressions"]]
        if node.get("modifiers"):
            new["modifiers"] = [
                modifier | {"orders": self.orders(modifier["orders"], grouped, items, by_all=by_all)}
                if modifier.get("orders")
                else tree.map_children(modifier, partial(self.rewrite, scope=grouped))
                for modifier in node["modifiers"]
            ]
        return new

    def _item(self, item: Node, scope: Scope) -> Node:
        """A column keeps the name that it was written with."""
        new = self.rewrite(item, scope)
        if new == item or item.get("alias") or any(part.get("class") == "STAR" for part in tree.walk(item)):
            return new
        return new | {"alias": _name(item, scope)}

    def _from(self, table: Node, scope: Scope) -> tuple[Node, Scope]:
        if table["type"] == "EMPTY":
            return table, scope
        if table["type"] == "JOIN":
            left, scope = self._from(table["left"], scope)
            right, scope = self._from(table["right"], scope)
            new = table | {"left": left, "right": right}
            if table.get("condition"):
                unconditional = new | {"condition": None, "ref_type": "CROSS", "join_type": "INNER"}
                new["condition"] = self.rewrite(table["condition"], replace(scope, from_table=unconditional), "boolean")
            return new, replace(scope, from_table=new)
        new = tree.map_children(table, partial(self.rewrite, scope=scope))
        name = table.get("table_name", "")
        is_stored = name and all(cte["key"].lower() != name.lower() for cte in scope.ctes)
        origins = frozenset(tree.tables_in_from(table, scope.ctes))
        describe = partial(scope.columns_of, None, new)
        source = Source(table.get("alias") or name, name.lower() if is_stored else None, describe, origins)
        return new, replace(scope, sources=(*scope.sources, source), from_table=scope.from_table or new)


def _name(item: Node, scope: Scope) -> str:
    """DuckDB would write `data` in quotes, as a keyword."""
    spelled: dict[str, str] = {}

    def marked(node: Node) -> Node:
        if tree.is_query(node) or (use := scope.path_use(node)) is None:
            return tree.map_children(node, marked)
        spelled[mark := f"path_{len(spelled)}_mark"] = _spelling(use)
        return tree.parse_expression(mark)

    text = tree.expression_text(marked(item))
    for mark, path in spelled.items():
        text = text.replace(mark, path)
    return text


def _spelling(use: PathUse) -> str:
    return use.path + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in use.steps)
