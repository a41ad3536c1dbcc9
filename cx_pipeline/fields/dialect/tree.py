"""SQL to the tree of DuckDB's own parser, and back. Nodes are never changed in place, so they can be shared."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

import duckdb

from cx_pipeline.errors import UsageError
from cx_pipeline.plain_text import sql_string

Node = dict[str, Any]

_TEXT_OR_KEY = re.compile(
    r"""
      \b[eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | --[^\n]* | /\*.*?\*/ | \$(?P<tag>\w*)\$.*?\$(?P=tag)\$ | "[^"]*"
    | (?P<path> \b(?:data|labels|metadata) (?: \.\w+ | \["(?:[^"\\]|\\.)*"\] | \[-?\d+\] | \['[^']*'\] )+ )
    """,
    re.VERBOSE | re.DOTALL,
)
_KEY = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*\"""")


@cache
def _database() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}
    )
    database.execute(
        "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'; SET GLOBAL enable_external_access = false"
    )
    return database


def cursor() -> duckdb.DuckDBPyConnection:
    """One thread's connection to an empty database that can open no file."""
    return _database().cursor()


def with_keys_as_text(sql: str) -> str:
    """Writes a path's `["key"]` as `['key']`. It is a JSON string, whose escapes SQL's lexer does not know."""

    def key(match: re.Match[str]) -> str:
        try:
            return match[0] if match[0].startswith("'") else sql_string(json.loads(match[0]))
        except ValueError:
            raise UsageError(f"The key {match[0]} is no JSON string. Write a backslash as \\\\.") from None

    return _TEXT_OR_KEY.sub(lambda match: _KEY.sub(key, match[0]) if match["path"] else match[0], sql)


def parse_query(sql: str) -> Node:
    """Raises UsageError unless it is one SELECT."""
    parsed = json.loads(_call("json_serialize_sql", sql))
    if parsed["error"]:
        raise UsageError(parsed["error_message"])
    if len(parsed["statements"]) != 1:
        raise UsageError("it is not one statement")
    node: Node = parsed["statements"][0]["node"]
    return node


def query_text(query: Node) -> str:
    return _call("json_deserialize_sql", json.dumps({"error": False, "statements": [{"node": query}]}))


@lru_cache(maxsize=1024)
def parse_expression(sql: str) -> Node:
    query = parse_query(f"SELECT ({sql}\n)")  # without brackets, a stray last word would pass for an alias
    if query.get("from_table", {}).get("type") != "EMPTY" or len(query["select_list"]) != 1:
        raise UsageError("it is not one expression")
    node: Node = query["select_list"][0]
    return node


def expression_text(node: Node) -> str:
    return query_text(select(node)).removeprefix("SELECT ")


@cache
def _select_all() -> Node:
    return parse_query("SELECT *")


def select(item: Node | None = None, **parts: Any) -> Node:
    return _select_all() | ({"select_list": [item | {"alias": ""}]} if item else {}) | parts


def fill(template: str, **parts: Node) -> Node:
    """The template's tree, with these nodes in place of the columns of their names."""

    def filled(node: Node) -> Node:
        names = column_names(node)
        return parts[names[0]] if len(names) == 1 and names[0] in parts else map_children(node, filled)

    return filled(parse_expression(template))


def map_children(node: Node, change: Callable[[Node], Node]) -> Node:
    """A copy with each nearest expression or query below the node changed."""

    def visit(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(visit, part))
        if not isinstance(part, dict):
            return part
        return change(part) if "class" in part or is_query(part) else map_children(part, change)

    return {key: visit(part) for key, part in node.items()}


def walk(part: Any) -> Iterator[Node]:
    if isinstance(part, dict):
        yield part
    if isinstance(part, dict | list):
        for child in part.values() if isinstance(part, dict) else part:
            yield from walk(child)


def tables_in_from(part: Any, ctes: Sequence[Node]) -> set[str]:
    """The stored tables that rows come from, through any subqueries and WITH."""
    if isinstance(part, list):
        return {table for child in part for table in tables_in_from(child, ctes)}
    if not isinstance(part, dict) or "class" in part:
        return set()
    if part.get("type") == "BASE_TABLE":
        name = part["table_name"].lower()
        own = [n for n, cte in enumerate(ctes) if cte["key"].lower() == name]
        return tables_in_from(ctes[own[-1]]["value"], ctes[: own[-1]]) if own else {name}
    skipped = "right" if part.get("join_type") in ("SEMI", "ANTI") else None
    children = [child for key, child in part.items() if key not in ("cte_map", skipped)]
    return tables_in_from(children, [*ctes, *part.get("cte_map", {}).get("map", ())])


def is_query(node: Node) -> bool:
    return "cte_map" in node


def column_names(node: Node) -> list[str]:
    """The parts of a dotted name; none for any other node."""
    return list(node["column_names"]) if node.get("class") == "COLUMN_REF" else []


def literal(node: Node, *kinds: str) -> str | None:
    """The text of a constant of one of these kinds: STRING, INTEGER, NUMERIC, BOOLEAN."""
    constant = node.get("literal", {})
    return str(constant.get("text", "")) if constant.get("kind") in kinds else None


def function_name(node: Node) -> str:
    return str(node.get("function_name", "")).lower()


def arguments(call: Node) -> list[Node]:
    return [argument["expression"] for argument in call.get("arguments", ())]


def with_arguments(call: Node, nodes: list[Node]) -> Node:
    old = call.get("arguments", [])
    return call | {"arguments": [(old[n] if n < len(old) else {}) | {"expression": new} for n, new in enumerate(nodes)]}


def _call(function: str, text: str) -> str:
    with cursor() as connection:
        return str(connection.execute(f"SELECT {function}({sql_string(text)})").fetchall()[0][0])
