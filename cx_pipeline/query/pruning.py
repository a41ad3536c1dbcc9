"""Which files a statement needs.

DuckDB's planner works out the conditions that reach each scan, through joins, subqueries and views, and folds their
constants. Here they are tried on each file's bounds. A condition that is not understood keeps every file.
"""

import json
import re
from collections.abc import Collection, Iterator
from itertools import compress
from typing import NamedTuple

import duckdb
import polars as pl

from cx_pipeline.errors import UsageError
from cx_pipeline.fields.dialect import tree
from cx_pipeline.fields.dialect.tree import Node
from cx_pipeline.hours import partition_of
from cx_pipeline.lake.bounds import BOUNDED
from cx_pipeline.lake.read import Selection
from cx_pipeline.lake.table import HOURLY
from cx_pipeline.plain_text import sql_string

SCAN = "parquet_scan"
"""Another name for `read_parquet`. A plan names no tables, so this one tells the scans of `events` from the rest."""

_WORTH_A_PLAN = re.compile("|".join(BOUNDED), re.IGNORECASE)  # DuckDB skips whole folders by itself
_MAY_NARROW = re.compile(rf"\b({'|'.join([*BOUNDED, *HOURLY])})\b", re.IGNORECASE)
# These would answer from footers, or add scans and joins that hide the conditions.
_UNWANTED_OPTIMIZERS = "statistics_propagation,late_materialization,top_n,in_clause,common_subplan"
_MAY_HOLD = {
    "COMPARE_EQUAL": "{a.low} <= {b.high} AND {a.high} >= {b.low}",
    "COMPARE_NOTEQUAL": "{a.low} <> {b.high} OR {a.high} <> {b.low}",
    "COMPARE_LESSTHAN": "{a.low} < {b.high}",
    "COMPARE_LESSTHANOREQUALTO": "{a.low} <= {b.high}",
    "COMPARE_GREATERTHAN": "{a.high} > {b.low}",
    "COMPARE_GREATERTHANOREQUALTO": "{a.high} >= {b.low}",
    "prefix": "{a.high} >= {b.low} AND ({a.low} <= {b.low} OR prefix({a.low}, {b.low}))",
}


class _Range(NamedTuple):
    """What an expression can be in a file, as SQL over the file's bounds. NULL stands for unknown."""

    low: str = "NULL"
    high: str = "NULL"
    has_values: str = "NULL"
    has_nulls: str = "NULL"


def needed_files(selection: Selection, scans: list[tuple[str, ...]]) -> list[str]:
    """Those in which a row may meet all the conditions of any one scan."""
    if not selection.files or not all(_MAY_NARROW.search(" ".join(conditions)) for conditions in scans):
        return selection.files
    folders = pl.DataFrame(map(partition_of, selection.files))
    bounds = selection.snapshot.bounds(selection.files).with_columns(
        column for end in ("_min", "_max") for column in folders.select(pl.all().name.suffix(end))
    )
    test = " OR ".join(" AND ".join(_test(text, bounds.columns) for text in conditions) for conditions in scans)
    with tree.cursor() as judge:  # unlike the statement's connection, it has no collation or time zone of the user's
        verdicts = judge.from_arrow(bounds.to_arrow()).select(f"({test}) IS NOT FALSE").fetchall()
    return list(compress(selection.files, (verdict for (verdict,) in verdicts)))


def scan_conditions(connection: duckdb.DuckDBPyConnection, statement: str) -> list[tuple[str, ...]]:
    """For each `SCAN` that the statement would make, the conditions in it and right above it."""
    if not _WORTH_A_PLAN.search(statement):
        return []
    [(disabled,)] = connection.execute("SELECT current_setting('disabled_optimizers')").fetchall()
    connection.execute("SET disabled_optimizers = ?", [_UNWANTED_OPTIMIZERS])
    try:
        plans = dict(connection.execute(f"EXPLAIN (FORMAT json) {statement}").fetchall())
    finally:
        connection.execute("SET disabled_optimizers = ?", [disabled])
    return list(_scans(json.loads(plans.get("physical_plan", "[]"))))


def _scans(steps: list[Node], above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for step in steps:
        details = step["extra_info"]
        if step["name"] == SCAN.upper():
            yield *above, *_lines(details.get("Filters")), *_lines(details.get("File Filters"))
        is_filter = step["name"] == "FILTER"
        yield from _scans(step["children"], (*above, *_lines(details.get("Expression"))) if is_filter else ())


def _lines(detail: str | list[str] | None) -> list[str]:
    """A plan has one condition in a line, unless a quoted text has a line break."""
    lines = [detail] if isinstance(detail, str) else detail or []
    return [] if any(line.count("'") % 2 for line in lines) else [line.removeprefix("optional: ") for line in lines]


def _test(condition: str, known: Collection[str]) -> str:
    try:
        return _may_hold(tree.parse_expression(condition), known)
    except UsageError:
        return "true"


def _may_hold(node: Node, known: Collection[str]) -> str:
    """SQL over the bounds that is false only if no row of the file meets the condition."""

    def compared(kind: str, left: Node, right: Node) -> str:
        a, b = _range(left, known), _range(right, known)
        return f"(({_MAY_HOLD[kind].format(a=a, b=b)}) AND {a.has_values} AND {b.has_values})"

    kind, parts = node["type"], node.get("children") or tree.arguments(node)
    if kind in _MAY_HOLD:
        return compared(kind, node["left"], node["right"])
    if tree.function_name(node) in ("prefix", "starts_with") and tree.literal(parts[1], "STRING"):
        return compared("prefix", *parts)
    if kind == "COMPARE_BETWEEN":
        lower = compared("COMPARE_GREATERTHANOREQUALTO", node["input"], node["lower"])
        return f"({lower} AND {compared('COMPARE_LESSTHANOREQUALTO', node['input'], node['upper'])})"
    if kind == "COMPARE_IN":
        return f"({' OR '.join(compared('COMPARE_EQUAL', parts[0], part) for part in parts[1:])})"
    if kind in ("CONJUNCTION_AND", "CONJUNCTION_OR"):
        word = kind.removeprefix("CONJUNCTION_")
        return f"({f' {word} '.join(_may_hold(part, known) for part in parts)})"
    return _range(parts[0], known).has_nulls if kind == "OPERATOR_IS_NULL" else "true"


def _range(node: Node, known: Collection[str]) -> _Range:
    if f"{(name := '.'.join(tree.column_names(node)))}_min" in known:
        nulls = f"{name}_nc" if f"{name}_nc" in known else "NULL"
        return _Range(f"{name}_min", f"{name}_max", f"{nulls} < len", f"{nulls} > 0")
    if (text := tree.literal(node, "STRING")) is not None:
        return _Range(sql_string(text), sql_string(text))
    if node["class"] == "CAST" and tree.literal(node["child"], "STRING") is not None:
        return _Range(time := tree.expression_text(node), time)
    return _Range()
